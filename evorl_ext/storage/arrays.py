"""Named trees of host arrays on disk, through orbax. Host arrays carry no device layout, so they load anywhere."""

import shutil
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as v0
from orbax.checkpoint import v1 as ocp

from evorl_ext.population import cluster
from evorl_ext.storage.folder import FORMAT_VERSION, check_version
from evorl_ext.trees import Tree

PARTIAL = ".orbax-checkpoint-tmp"  # orbax writes under this suffix, and renames when all is on disk


class DamagedError(Exception):
    """The files are missing, unreadable, or not what was written."""


def write(path: Path, trees: dict[str, Tree], about: dict[str, Any]) -> None:
    """All or nothing. Raises `OSError` if it fails."""
    path = path.resolve()
    about = about | {"format_version": FORMAT_VERSION, "checksums": {k: _checksum(v) for k, v in trees.items()}}
    try:
        # v1 ignores `active_processes` in one of its checks, and would wait there for processes that never save.
        alone = {"multiprocessing_options": v0.options.MultiprocessingOptions(**_alone())}
        handlers = {name: v0.PyTreeCheckpointHandler(**alone) for name in trees}
        options = v0.CompositeOptions(**alone)
        with v0.Checkpointer(v0.CompositeCheckpointHandler(composite_options=options, **handlers), **alone) as saver:
            args = v0.args.Composite(**{name: v0.args.PyTreeSave(tree) for name, tree in trees.items()})
            saver.save(path, args=args, custom_metadata=about)
    except Exception as error:  # orbax and tensorstore raise many kinds
        shutil.rmtree(f"{path}{PARTIAL}", ignore_errors=True)
        raise OSError(f"cannot write {path}: {_reason(error)}") from error


def read(path: Path, *names: str) -> tuple[dict[str, Any], list[Tree]]:
    """What was written about the trees, and those that are named."""
    path = path.resolve()
    try:
        with _reading():
            about: Any = ocp.checkpointables_metadata(path).custom_metadata
            version = {"format_version": about["format_version"]}
    except Exception as error:
        raise DamagedError(f"its description is unreadable ({_reason(error)})") from error
    check_version(version, path)
    try:
        with _reading():
            trees = [ocp.load(path, checkpointable_name=name) for name in names]
        intact = all(_checksum(tree) == about["checksums"][name] for name, tree in zip(names, trees, strict=True))
    except MemoryError:
        raise
    except Exception as error:
        raise DamagedError(_reason(error)) from error
    if not intact:
        raise DamagedError("its arrays do not match their checksum")
    return about, trees


def _alone() -> dict[str, Any]:
    """Without these options, orbax would wait for the other processes."""
    if not cluster.is_distributed():
        return {}
    own = ocp.multihost.process_index()
    return {"primary_host": own, "active_processes": {own}, "barrier_sync_key_prefix": f"process{own}"}


def _reading() -> ocp.Context:
    context = ocp.Context()
    for name, value in _alone().items():
        setattr(context.multiprocessing, name, value)
    return context


def _checksum(tree: Tree) -> int:
    total = 0
    for leaf in jax.tree.leaves(tree):
        total = zlib.crc32(np.ascontiguousarray(leaf).view(np.uint8).data, total)
    return total


def _reason(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    text = (str(error).strip() or type(error).__name__).splitlines()[0]
    # tensorstore buries the system's own words in a long trail.
    return text.partition("[OS error ")[2].partition("]")[0] or text[:200]
