"""Refuses a run that cannot fit in memory, before anything is allocated."""

import math
from typing import Any

import jax

from evorl_ext.data.budget import free_memory
from evorl_ext.errors import InputError
from evorl_ext.population.layout import Population
from evorl_ext.runs.job import Job
from evorl_ext.trees import Tree


def bytes_of(tree: Tree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def check_memory(job: Job, state: Tree, work: int | None = None) -> None:
    """`state` needs only shapes. `work` is a round's scratch space on a device, once the compiler has told it."""
    population = job.workflow.population
    devices, members = population.mesh.local_devices, bytes_of(state.members)
    shared, inputs = bytes_of(state._replace(members=None)), bytes_of(job.host_inputs)
    own = members // population.mesh.size
    # At the least, making the copies holds the members twice.
    parts = {"members": own, "shared": shared, "work": own if work is None else work}
    on_host = {"members": members, "shared": shared}  # the copy that a checkpoint is written from
    if devices[0].platform == "cpu":  # they all live in the host's memory, where the dataset already is
        _refuse(job, {k: len(devices) * v + on_host.get(k, 0) for k, v in parts.items()}, free_memory(), "the host")
        return
    _refuse(job, parts | {"inputs": inputs}, _device_memory(population), f"each {devices[0].device_kind}")
    _refuse(job, on_host, free_memory(), "the host, for checkpoints")


def _device_memory(population: Population) -> float:
    stats: Any = population.mesh.local_devices[0].memory_stats()
    return (stats or {}).get("bytes_limit", math.inf)


def _refuse(job: Job, parts: dict[str, int], free: float, where: str) -> None:
    needed = sum(parts.values())
    if needed > free:
        part = max(parts, key=lambda name: parts[name])
        what, keys = job.memory_advice[part]
        raise InputError(
            f"This run needs about {needed / 2**30:,.1f} GiB on {where}, which has {free / 2**30:,.1f} GiB free. "
            f"The largest part is {what}, at {parts[part] / 2**30:,.1f} GiB. Lower {keys}."
        )
