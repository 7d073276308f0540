"""What an exported file says of itself, and a call of it for whoever wires it up."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evorl_ext import words
from evorl_ext.export.portable import Portable, action_names, observed
from evorl_ext.networks.policy import choices_of
from evorl_ext.spaces import Part
from evorl_ext.storage.folder import RunFolder, plain

_MEANINGS = {
    "carry": "Zeros at an episode's start, and then the last next_carry.",
    "noise": "Standard Gumbel noise to sample an action, or zeros for the likeliest.",
}


def metadata(policy: Any, form: Portable, folder: RunFolder, member: int, ranges: dict[str, Any] | None) -> Any:
    """`ranges` has the `low` and the `high` of each observed entry, and their `source`."""
    summary, config = folder.summary() or {}, folder.config()
    run = {"id": folder.about().get("id"), "name": folder.path.name, "member": member}
    run |= {"env": config["env"], "seed": config["seed"]}
    if member == summary.get("best_member"):
        run |= {key: summary.get(key) for key in ("agent", "rounds", "test_return")}
    described = {"inputs": _inputs(policy, form, ranges), "outputs": _outputs(policy, form), "run": run}
    return plain(described | {"range_source": ranges and ranges["source"]}) | _columns(policy)


def _array(name: str, row: Any) -> dict[str, Any]:
    return {"name": name, "type": row.dtype.name, "shape": list(row.shape)}


def _kind(part: Part) -> dict[str, Any]:
    if part.is_text:
        return {"kind": "text", "encoding": words.AS_PYTHON}
    if part.options:
        return {"kind": "category", "options": list(part.options)}
    return {"kind": "grid" if part.is_grid else "image" if part.is_image else "amounts"}


def _inputs(policy: Any, form: Portable, ranges: dict[str, Any] | None) -> list[dict[str, Any]]:
    places, inputs = {part.name or "obs": (part, at) for part, at in observed(policy).places().items()}, []
    for name, row in form.inputs.items():
        if name not in places:
            inputs.append(_array(name, row) | {"kind": name, "meaning": _MEANINGS[name]})
            continue
        (part, at), low, high = places[name], None, None
        if ranges is not None:
            low, high = (np.float32(ranges[end][at]).reshape(part.shape) for end in ("low", "high"))
            if part.is_image or part.is_text:  # one range stands for all its entries
                low, high = low.min(), high.max()
        inputs.append(_array(name, row) | _kind(part) | {"low": low, "high": high})
    return inputs


def _outputs(policy: Any, form: Portable) -> list[dict[str, Any]]:
    rows = jax.eval_shape(form.function, *form.inputs.values())
    outputs = [_array(name, row) for name, row in zip(form.outputs, rows, strict=True)]
    low, high = policy.scaling[2:]
    if low is None:  # an evolved policy's options count from 0
        low, high = 0, choices_of(policy)[0] - 1
    places = [part.at for part in policy.action_parts] or [slice(None)]
    for output, at in zip(outputs[: len(action_names(policy))], places, strict=True):
        ends = (np.ravel(end)[at].reshape(output["shape"]) for end in (low, high))
        output["low"], output["high"] = (end.astype(int if "int" in output["type"] else "f") for end in ends)
    return outputs


def _columns(policy: Any) -> dict[str, Any]:
    """Of a policy from a table. An observed column's range is the log's, and an action's is the policy's bounds."""
    if (labels := policy.labels) is None:
        return {}
    # By way of `str`, a float32's 0.1 stays 0.1.
    low, high = ([float(str(end)) for end in np.asarray(bound)] for bound in policy.scaling[2:])
    actions = [asdict(label) | {"low": low[i], "high": high[i]} for i, label in enumerate(labels.action)]
    described = {"obs_columns": list(map(asdict, labels.obs)), "obs_entries": labels.entries, "action_columns": actions}
    return described | {"history": policy.history.steps if policy.history else 0}


def example_call(path: Path, format: str, inputs: list[dict[str, Any]], outputs: tuple[str, ...]) -> str:
    """Python that runs as it is, on a batch of one made-up observation."""
    has_text = any(each["kind"] == "text" for each in inputs)
    lines = ["import re", "import zlib"] if has_text else []
    lines += ["import numpy as np", "import onnxruntime" if format == "onnx" else "import jax", ""]
    if has_text:
        lines += [words.AS_PYTHON, ""]
    lines.append("inputs = {")
    for each in inputs:
        first = each["options"][0] if each["kind"] == "category" else 0
        array = f"np.full({(1, *each['shape'])}, {first}, {each['type']!r})"
        if each["kind"] == "text":
            array = "words('your text')[None].astype('float32')"
        lines.append(f"    {each['name']!r}: {array},")
    lines.append("}")
    if format == "onnx":
        lines.append(f"results = onnxruntime.InferenceSession({str(path)!r}).run(None, inputs)")
    else:
        lines.append(f"policy = jax.export.deserialize(bytearray(open({str(path)!r}, 'rb').read()))")
        lines.append("results = jax.tree.leaves(policy.call(*inputs.values()))")
    return "\n".join([*lines, f"outputs = dict(zip({list(outputs)!r}, results))"])
