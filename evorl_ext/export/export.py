"""Exports a run's policy. Nothing is written unless the file, loaded again, agrees with the policy."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from evorl_ext.errors import InputError, argument, import_extra, suggest
from evorl_ext.export.portable import Arrays, Portable, largest_error, portable
from evorl_ext.reporter import Reporter
from evorl_ext.storage.files import free_path, write_new
from evorl_ext.storage.folder import RunFolder
from evorl_ext.storage.policies import load_member

TOLERANCE = 1e-4
Loaded = tuple[bytes, Callable[[Arrays], Any]]


class Exported(NamedTuple):
    path: Path
    member: int
    form: Portable
    error: float
    needs: str  # to be run


def _onnx(form: Portable) -> Loaded:
    runtime = import_extra("onnxruntime", "onnx")
    import_extra("onnx", "onnx")
    from evorl_ext.export.onnx_graph import to_onnx

    content = to_onnx(form)
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda inputs: session.run(list(form.outputs), inputs)


def _stablehlo(form: Portable) -> Loaded:
    def function(*inputs: jax.Array) -> Any:
        outputs = jax.vmap(form.function)(*inputs)
        return outputs if len(outputs) > 1 else outputs[0]

    (batch,) = jax.export.symbolic_shape("batch")
    shapes = [jax.ShapeDtypeStruct((batch, *row.shape), row.dtype) for row in form.inputs.values()]
    content = jax.export.export(jax.jit(function), platforms=["cpu", "cuda", "rocm", "tpu"])(*shapes).serialize()
    loaded = jax.export.deserialize(content)
    return bytes(content), lambda inputs: jax.tree.leaves(loaded.call(*inputs.values()))


_FORMATS = {"onnx": _onnx, "stablehlo": _stablehlo}
_NEEDS = {"onnx": "an ONNX runtime", "stablehlo": f"jax {jax.__version__} or later; an older one may not read it"}


def export_policy(
    run: str | os.PathLike[str], out: str | os.PathLike[str], format: str | None, member: int | None, reporter: Reporter
) -> Exported:
    folder, path = RunFolder.open(run), free_path(out)
    if format is None and path.suffix[1:] not in _FORMATS:
        raise InputError(
            f"{argument('format')} is needed, as the name {path.name} does not tell it. Choose onnx or stablehlo."
        )
    if (format := format or path.suffix[1:]) not in _FORMATS:
        raise InputError(f"{argument('format')}: unknown format '{format}'. {suggest(format, _FORMATS)}")
    if path.suffix[1:] in _FORMATS.keys() - {format}:
        raise InputError(
            f"{argument('format')} is {format}, but the name {path.name} says otherwise. Change one of them."
        )
    policy, member = load_member(folder, member, reporter.note)
    with jax.default_matmul_precision("highest"):  # an accelerator's default would miss the tolerance
        form = portable(policy)
        content, call = _FORMATS[format](form)
        error = largest_error(policy, form, call)
    if not error <= TOLERANCE:
        raise InputError(
            f"The {format} file differs from the policy by {error:.2g}, past the {TOLERANCE:g} allowed, so it was not "
            "written. An agent whose act draws random numbers cannot be exported."
        )
    return Exported(write_new(path, content), member, form, error, _NEEDS[format])
