"""The options that make a command one process of several."""

from typing import Annotated

import typer

from evorl_ext.errors import InputError, suggest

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
