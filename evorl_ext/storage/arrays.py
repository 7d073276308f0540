"""Named trees of host arrays on disk, through orbax. Host arrays carry no device layout, so they load anywhere."""

import asyncio
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as v0
import tensorstore
from orbax.checkpoint import v1 as ocp

from evorl_ext.population import cluster
from evorl_ext.storage import places
from evorl_ext.storage.folder import FORMAT_VERSION, check_version
from evorl_ext.trees import Tree


class DamagedError(Exception):
    """The files are missing, unreadable, or not what was written."""


class _OnAnyProcess(v0.type_handlers.NumpyHandler):
    """orbax takes host arrays to be the same everywhere, and silently writes none outside process 0."""

    async def serialize(self, values: Any, infos: Any, args: Any = None) -> list[Any]:
        async def write_one(value: np.ndarray, info: Any) -> None:
            spec = v0.type_handlers.get_json_tspec_write(info, True, value.shape, value.shape, value.dtype, 0)
            store = await tensorstore.open(spec, create=True, open=True, context=info.ts_context)
            await store.write(value, can_reference_source_data_indefinitely=True)

        # A failure is raised only once all writes have ended, or they would go on filling a folder that is removed.
        results = await asyncio.gather(*map(write_one, values, infos), return_exceptions=True)
        return [_Failed(result) for result in results if result is not None]


class _Failed(NamedTuple):
    """A write, as one of the futures that orbax waits for last."""

    error: BaseException

    def result(self, timeout: float | None = None) -> None:
        raise self.error


def write(path: Path, trees: dict[str, Tree], about: dict[str, Any]) -> None:
    """All or nothing. Raises `OSError` if it fails."""
    path, trees = places.resolved(path), jax.tree.map(np.asarray, trees)
    about = about | {"format_version": FORMAT_VERSION, "checksums": {k: _checksum(v) for k, v in trees.items()}}
    try:
        # v1 ignores `active_processes` in one of its checks, and would wait there for processes that never save.
        alone = {"multiprocessing_options": v0.options.MultiprocessingOptions(**_alone())}
        registry = v0.type_handlers.create_type_handler_registry(
            (np.ndarray, _OnAnyProcess()),
            (jax.Array, v0.type_handlers.get_type_handler(jax.Array)),  # it warns without one
        )
        handlers = {name: v0.PyTreeCheckpointHandler(type_handler_registry=registry, **alone) for name in trees}
        # orbax's signal that a folder is ready is one for all processes, so another's would come too early.
        in_turn = v0.options.AsyncOptions(create_directories_asynchronously=False)
        options = v0.CompositeOptions(async_options=in_turn, **alone)
        with v0.Checkpointer(v0.CompositeCheckpointHandler(composite_options=options, **handlers), **alone) as saver:
            args = v0.args.Composite(**{name: v0.args.PyTreeSave(tree) for name, tree in trees.items()})
            saver.save(path, args=args, custom_metadata=about)
    except Exception as error:  # orbax and tensorstore raise many kinds
        with suppress(OSError):
            places.remove_tree(path.with_name(path.name + places.PARTIAL))
        raise OSError(f"cannot write {path}: {_reason(error)}") from error


def read(path: Path, *names: str) -> tuple[dict[str, Any], list[Tree]]:
    """What was written about the trees, and those that are named."""
    path = places.resolved(path)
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
    index = ocp.multihost.process_index()
    return {"primary_host": index, "active_processes": {index}, "barrier_sync_key_prefix": f"process{index}"}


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
