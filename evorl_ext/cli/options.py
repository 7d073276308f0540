"""Options that several commands take."""

from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Seed = Annotated[int | None, typer.Option(min=0, max=2**31 - 1, help="Picks the episodes.")]
