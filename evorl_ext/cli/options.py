"""Options that several commands take, and what those do before a command starts."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

import typer

from evorl_ext.errors import InputError, suggest
from evorl_ext.reporter import PlainReporter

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

_METHODS = ("auto", "slurm", "ompi", "mpi4py", "k8s", "gcetpu", "gketpu")

Coordinator = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where process 0 of several listens.")]
NumProcesses = Annotated[int | None, typer.Option(min=1, help="How many processes run this command.")]
ProcessId = Annotated[int | None, typer.Option(min=0, help="Which of them this is, from 0.")]
Cluster = Annotated[
    str | None, typer.Option("--cluster", metavar="METHOD", help=f"Let JAX detect those three: {', '.join(_METHODS)}.")
]


def join(coordinator: str | None, processes: int | None, process_id: int | None, method: str | None) -> bool:
    """Join the others, if any option asks for it. Returns whether this process reports."""
    if (coordinator, processes, process_id, method) == (None,) * 4:
        return True
    if method is not None and method not in _METHODS:
        raise InputError(f"--cluster: unknown method '{method}'. {suggest(method, _METHODS)}")
    if method is None and None in (processes, process_id):
        raise InputError("Give --coordinator, --num-processes and --process-id together, or --cluster auto.")
    if coordinator is not None:
        host, _, port = coordinator.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise InputError(f"--coordinator: '{coordinator}' is not HOST:PORT, as in node1:12345.")
    if processes is not None and process_id is not None and process_id >= processes:
        raise InputError(f"--process-id is {process_id}; with {processes} processes it goes up to {processes - 1}.")

    from evorl_ext.population import cluster

    cluster.join(coordinator, processes, process_id, method)
    return cluster.is_leader()


def importing(
    run: Path, trust: bool | None, env: str | None = None, overrides: list[str] | None = None
) -> AbstractContextManager[None]:
    """Guards what opening a run imports. `env` and the `overrides` are the user's own choice, and not the run's."""
    from evorl_ext import plugins
    from evorl_ext.config.layers import names_given
    from evorl_ext.storage.trust import opening

    return opening(run, trust, PlainReporter().note, plugins.names_in(env) | names_given(overrides or ()))
