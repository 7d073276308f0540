"""Shares a node's GPUs among its processes. Under Slurm and Open MPI, JAX would give each just one."""

import re
from collections.abc import Mapping
from pathlib import Path


def local_gpus(environ: Mapping[str, str]) -> list[int] | None:
    """This process's share, by their numbers among the visible ones; None leaves it to JAX."""
    place, visible = _place(environ), environ.get("CUDA_VISIBLE_DEVICES", environ.get("ROCR_VISIBLE_DEVICES"))
    count = len(list(Path("/dev").glob("nvidia[0-9]*"))) if visible is None else len(re.findall("[^,]+", visible))
    if place is None or not count or "JAX_LOCAL_DEVICE_IDS" in environ:
        return None
    rank, processes = place
    if "SLURM_GPUS_PER_TASK" in environ or count < processes:  # the scheduler shows each process its own
        return list(range(count))
    per_process = count // processes
    return list(range(rank * per_process, (rank + 1) * per_process))


def _place(environ: Mapping[str, str]) -> tuple[int, int] | None:
    """This process's number on its node, and how many are there."""
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in environ:
        return int(environ["OMPI_COMM_WORLD_LOCAL_RANK"]), int(environ["OMPI_COMM_WORLD_LOCAL_SIZE"])
    if "SLURM_STEP_TASKS_PER_NODE" not in environ:
        return None
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", environ["SLURM_STEP_TASKS_PER_NODE"])  # as in 2(x3),1
    by_node = [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
    return int(environ["SLURM_LOCALID"]), by_node[int(environ["SLURM_NODEID"])]
