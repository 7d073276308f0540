"""The devices at hand: one for each CPU core, and this process's share of a node's GPUs."""

import contextlib
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, v1


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # no such file, or a quota of "max"
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def request_cpu_devices(at_least: int = 1) -> bool:
    """Ask, unless the user chose a number. False if it is too late, as JAX has started."""
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if chosen or jax.config.values["jax_num_cpu_devices"] > 0:
        return True
    try:
        jax.config.update("jax_num_cpu_devices", max(usable_cores(), at_least))
    except RuntimeError:
        return False
    return True


def acting_device(learners: jax.sharding.Mesh) -> Any:
    """Where the host's policies run. A device runs one call at a time, so it is a CPU that does not learn, if any."""
    try:
        cpus = jax.local_devices(backend="cpu")
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        cpus = []
    return next((device for device in cpus if device not in learners.devices), learners.local_devices[0])


def idle_accelerator(dev: Path = Path("/dev")) -> str | None:
    """Advice if the machine has a GPU or TPU, and JAX runs on the CPU without having been told to."""
    if jax.default_backend() != "cpu" or jax.config.values["jax_platforms"]:
        return None
    is_visible = os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    if is_visible and any(dev.glob("nvidia[0-9]*")):
        kind, extra = "an NVIDIA GPU", "cuda"
    elif is_visible and (dev / "dxg").exists():  # any maker's
        kind, extra = "a GPU under WSL2 (JAX can use NVIDIA's)", "cuda"
    elif any(dev.glob("accel[0-9]*")) or "TPU_ACCELERATOR_TYPE" in os.environ:
        kind, extra = "a TPU", "tpu"
    else:
        return None
    return f"Warning: this machine has {kind}, but JAX runs on the CPU. In the checkout, run: pip install '.[{extra}]'"


def device_memory(device: Any) -> int | None:
    """In bytes; None for a CPU."""
    return (device.memory_stats() or {}).get("bytes_limit")


def local_gpus(environ: Mapping[str, str]) -> list[int] | None:
    """This process's share, by their numbers among the visible ones; None leaves it to JAX, which gives it one."""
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
