"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Seed = Annotated[int | None, typer.Option(min=0, max=2**31 - 1, help="Picks the episodes.")]
RunDir = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[key=value ...]", help="Config keys to change.")]
NewDir = Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder; by default a new one under runs/.")]
Member = Annotated[int | None, typer.Option(help="Whose policy; by default the winner's.")]
OtherEnv = Annotated[str | None, typer.Option(help="Where to play; by default the run's environment.")]
Trust = Annotated[
    bool | None,
    typer.Option(
        help="Whether to import the python: names in a run, which runs their code; by default if it is yours."
    ),
]
