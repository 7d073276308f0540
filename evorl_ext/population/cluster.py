"""Several processes on JAX's distributed runtime. With one process, everything here is immediate."""

import os
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from evorl_ext.errors import InputError, import_extra
from evorl_ext.population.devices import local_gpus, request_cpu_devices

T = TypeVar("T")
_EXTRAS = {"k8s": ("kubernetes", "k8s"), "mpi4py": ("mpi4py", "mpi")}
_DETECTING_SECONDS = 300  # as JAX allows


def join(coordinator: str | None, processes: int | None, process_id: int | None, detect: str | None) -> None:
    """`detect` is `auto` or one of JAX's detection methods, and fills in what is not given."""
    if detect in _EXTRAS:
        import_extra(*_EXTRAS[detect])
    request_cpu_devices()
    coordinator = coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS")
    method = None if detect == "auto" else (detect or "deactivate")
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow a SIGTERM during start-up
    try:
        coordinator = coordinator or _detected_coordinator(method)
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            local_device_ids=local_gpus(os.environ) if detect else None,
            cluster_detection_method=method,
            # JAX would listen on every interface.
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
        )
    except (ValueError, KeyError, ImportError, AttributeError) as error:
        raise InputError(
            f"Cannot join a cluster ({error}). Start under the scheduler that --cluster names, "
            "or give --coordinator, --num-processes and --process-id."
        ) from None
    if len(counts := {len(jax.local_devices(process)) for process in range(jax.process_count())}) > 1:
        raise InputError(
            f"The processes have from {min(counts)} to {max(counts)} devices, and JAX needs as many in each. "
            f"On CPUs, set JAX_NUM_CPU_DEVICES={min(counts)} for all."
        )


def _detected_coordinator(method: str | None) -> str | None:
    """JAX has no public way to ask which address it would use."""
    from jax._src.clusters import ClusterEnv

    if method == "deactivate":
        return None
    return ClusterEnv.auto_detect_unset_distributed_params(None, None, None, None, method, _DETECTING_SECONDS)[0]


def is_distributed() -> bool:
    """Starts no backend in a single process, so the number of CPU devices can still be set."""
    if not jax.distributed.is_initialized():
        return False
    request_cpu_devices()
    return jax.process_count() > 1


def is_leader() -> bool:
    """Whether this is the process that writes."""
    return not is_distributed() or jax.process_index() == 0


def largest(*numbers: int) -> list[int]:
    """Each number's maximum over the processes, which all wait here. For flags, that is whether any is set."""
    local = np.array(numbers, np.int32)
    return (multihost_utils.process_allgather(local).max(axis=0) if is_distributed() else local).tolist()


def wait_for_all() -> None:
    largest(0)


def joined(tree: T) -> T:
    """Every process's rows of host arrays, in the processes' order."""
    return multihost_utils.process_allgather(tree, tiled=True) if is_distributed() else tree


def leaders(tree: T) -> T:
    """The leader's host arrays, on every process."""
    return sent(tree, is_leader())


def sent(tree: T, from_here: bool) -> T:
    """One process's host arrays, on every process. The others give arrays of the same shapes."""
    return multihost_utils.broadcast_one_to_all(tree, from_here) if is_distributed() else tree
