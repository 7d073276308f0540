"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Seed = Annotated[int | None, typer.Option(min=0, max=2**31 - 1, help="Picks the episodes.")]
RunDir = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[key=value ...]", help="Config keys to change.")]
