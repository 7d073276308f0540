"""Exports a run's policy. Nothing is written unless the file, loaded again, agrees with the policy."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from evorl_ext.errors import InputError, argument, import_extra, suggest
from evorl_ext.export.describe import example_call, metadata
from evorl_ext.export.portable import Arrays, Portable, largest_error, portable
from evorl_ext.reporter import Reporter
from evorl_ext.runs.saved_policy import policy_in_env
from evorl_ext.storage.files import free_path, write_new
from evorl_ext.storage.folder import RunFolder
from evorl_ext.storage.policies import load_member
from evorl_ext.trees import repeat
from evorl_ext.workflows.collector import play

TOLERANCE = 1e-4
_EPISODES, _MOST_STEPS = 16, 1000
_IN_16_BITS = {":bf16[": 8 * 2**-7, ":f16[": 8 * 2**-10}  # eight roundings, by the type's name in a jaxpr
Loaded = tuple[bytes, Callable[[Arrays], Any]]


class Exported(NamedTuple):
    path: Path
    member: int
    form: Portable
    error: float
    needs: str  # to be run
    call: str  # Python that runs it


def _onnx(form: Portable, about: dict[str, Any]) -> Loaded:
    runtime = import_extra("onnxruntime", "onnx")
    onnx = import_extra("onnx", "onnx")
    from evorl_ext.export.onnx_graph import to_onnx

    content = to_onnx(form, about)
    try:
        onnx.checker.check_model(content, full_check=True)
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:  # their errors share no other base
        raise InputError(
            f"The policy uses an operation on a type that ONNX lacks ({' '.join(str(error).split())[:300]}). "
            f"Compute it in float32, or set {argument('format')} to stablehlo."
        ) from None
    return content, lambda inputs: session.run(list(form.outputs), inputs)


def _stablehlo(form: Portable, about: dict[str, Any]) -> Loaded:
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


def _tolerance(form: Portable) -> float:
    """A policy that computes in 16 bits has no one answer: compilers differ in where they round."""
    program = str(jax.make_jaxpr(form.function)(*form.inputs.values()))
    return next((tolerance for name, tolerance in _IN_16_BITS.items() if name in program), TOLERANCE)


def _ranges(folder: RunFolder, member: int, reporter: Reporter) -> dict[str, Any] | None:
    """Of the observations in training. Where a run did not keep those, the policy's own episodes stand in."""
    if (kept := folder.ranges()) is not None:
        return kept | {"source": "training"}
    seen: list[np.ndarray] = []
    try:
        policy, _, _, env = policy_in_env(folder, member, None, Reporter())
        reporter.note("The run kept no range of its observations, so the policy plays a few episodes for one ...")
        wave = next(play(env, repeat(policy, 1), env.episode_keys(jax.random.key(0), _EPISODES)))
        for moment in itertools.islice(wave.moments, _MOST_STEPS):
            obs = np.vstack([*seen, moment.obs[moment.running]])
            seen = [obs.min(axis=0), obs.max(axis=0)]
    except InputError:  # it has no simulator, or none here
        return None
    return {"low": seen[0], "high": seen[1], "source": f"{_EPISODES} episodes of the policy"}


def export_policy(
    run: str | os.PathLike[str], out: str | os.PathLike[str], format: str | None, member: int | None, reporter: Reporter
) -> Exported:
    """Write the winner of `run`, or another `member`, to `out`. With no `format`, the suffix of `out` tells it."""
    folder, path = RunFolder.open(run), free_path(out)
    suffix = path.suffix.removeprefix(".")
    if format is None and suffix not in _FORMATS:
        raise InputError(
            f"{argument('format')} is needed, as the name {path.name} does not tell it. Choose onnx or stablehlo."
        )
    format = format or suffix
    if format not in _FORMATS:
        raise InputError(f"{argument('format')}: unknown format '{format}'. {suggest(format, _FORMATS)}")
    if suffix in _FORMATS and suffix != format:
        raise InputError(
            f"{argument('format')} is {format}, but the name {path.name} says otherwise. Change one of them."
        )
    policy, member = load_member(folder, member, reporter.note)
    with jax.default_matmul_precision("highest"):  # an accelerator's default would miss the tolerance
        form = portable(policy)
        about = metadata(policy, form, folder, member, _ranges(folder, member, reporter) if format == "onnx" else None)
        content, call = _FORMATS[format](form, about)
        error, tolerance = largest_error(policy, form, call), _tolerance(form)
    if not error <= tolerance:
        raise InputError(
            f"The {format} file differs from the policy by {error:.2g}, past the {tolerance:.2g} allowed, so it was "
            "not written. An agent whose act draws random numbers cannot be exported."
        )
    path = write_new(path, content)
    return Exported(
        path, member, form, error, _NEEDS[format], example_call(path, format, about["inputs"], form.outputs)
    )
