"""Refuses a run that cannot fit in memory, before anything is allocated."""

import math

import jax

from evorl_ext.datasets.budget import free_memory
from evorl_ext.errors import InputError
from evorl_ext.population.devices import device_memory
from evorl_ext.population.layout import Spread
from evorl_ext.runs.job import Job
from evorl_ext.trees import Tree


def bytes_of(tree: Tree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def check_memory(job: Job, state: Tree, work: int | None = None, resuming: bool = False) -> None:
    """`state` needs only shapes. `work` is a round's scratch space on a device, once the compiler has told it."""
    population = job.workflow.population
    devices, members = population.mesh.local_devices, bytes_of(state.members)
    shared, inputs = bytes_of(state._replace(members=None)), bytes_of(job.host_inputs)
    own = members // population.mesh.size
    # At the least, making the copies holds the members twice.
    spread = sum(bytes_of(part) for part in state if isinstance(part, Spread))
    parts = {
        "members": own,
        "shared": shared - spread + spread // population.mesh.size,
        "work": own if work is None else work,
    }
    others = 1 - len(devices) / population.mesh.size
    # The copy that a checkpoint is written from.
    on_host = {"members": members - int(others * members), "shared": shared - int(others * spread)}
    host = free_memory() + resuming * sum(on_host.values())  # the checkpoint that was read is about to be dropped
    if devices[0].platform == "cpu":  # they all live in the host's memory, where the dataset already is
        needs = [({k: len(devices) * v + on_host.get(k, 0) for k, v in parts.items()}, float(host), "the host")]
    else:
        needs = [(parts | {"inputs": inputs}, device_memory(devices[0]) or math.inf, f"each {devices[0].device_kind}")]
        needs += [(on_host, host, "the host, for checkpoints")]
    for sizes, free, where in needs:
        if (needed := sum(sizes.values())) > free:
            part = max(sizes, key=sizes.__getitem__)
            what, keys = job.memory_advice[part]
            mend = "Change population.devices, or resume on a larger machine" if resuming else f"Lower {keys}"
            raise InputError(
                f"This run needs about {needed / 2**30:,.1f} GiB on {where}, which has {free / 2**30:,.1f} GiB free. "
                f"The largest part is {what}, at {sizes[part] / 2**30:,.1f} GiB. {mend}."
            )
