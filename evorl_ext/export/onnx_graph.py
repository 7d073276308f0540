"""Turns the jaxpr of a function of one row into an ONNX graph of a batch.

Tracing one row keeps every shape static. A value that depends on the inputs gets a leading batch axis here, and any
other is computed at once and stored. jax2onnx is not used, as its current release needs an older orbax than ours.
"""

import json
import string
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from onnx import helper, numpy_helper

from evorl_ext.errors import InputError, argument
from evorl_ext.export.portable import Portable
from evorl_ext.version import __version__

_OPSET, _IR_VERSION = 18, 8
_SAME = "Abs Add And Ceil Cos Div Erf Exp Floor Log Max Min Mul Neg Not Or Pow Sign Sin Sqrt Sub Tanh Xor"
_ELEMENTWISE = {name.lower(): name for name in _SAME.split()} | {
    "logistic": "Sigmoid",
    "eq": "Equal",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "lt": "Less",
    "le": "LessOrEqual",
    "copy": "Identity",
    "stop_gradient": "Identity",
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call")


@dataclass(frozen=True)
class _Batched:
    name: str
    shape: tuple[int, ...]  # of one row


class _Graph:
    def __init__(self, first_input: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._batch = self.node("Shape", first_input, end=1)

    def node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, a batched value, a constant, or a list of sizes or axes."""
        names = [self._name(value) for value in inputs]
        self.nodes.append(helper.make_node(op, names, [f"node:{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def batched(self, value: Any) -> str:
        if isinstance(value, _Batched):
            return value.name
        return self.node("Expand", value, self.node("Concat", self._batch, list(np.shape(value)), axis=0))

    def run(self, closed: Any, arguments: list[Any]) -> list[Any]:
        """Add a jaxpr's equations to the graph, and return its results."""
        jaxpr = getattr(closed, "jaxpr", closed)
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*getattr(closed, "consts", ()), *arguments], strict=True))

        def read(atom: Any) -> Any:
            return np.asarray(atom.val, atom.aval.dtype) if hasattr(atom, "val") else values[atom]

        for equation in jaxpr.eqns:
            inputs, name, params = list(map(read, equation.invars)), equation.primitive.name, equation.params
            avals = [variable.aval for variable in equation.outvars]
            if name in _CALLS:
                results = self.run(params.get("jaxpr") or params["call_jaxpr"], inputs)
            elif not any(isinstance(value, _Batched) for value in inputs):
                results = equation.primitive.bind(*inputs, **params)
                results = results if equation.primitive.multiple_results else [results]
            elif name == "split":
                ends = np.cumsum(params["sizes"]).tolist()
                results = [
                    _Batched(self.node("Slice", inputs[0], [end - size], [end], [params["axis"] + 1]), aval.shape)
                    for end, size, aval in zip(ends, params["sizes"], avals, strict=True)
                ]
            elif avals[0].size == 0:  # ONNX reads a size of 0 as "the input's"
                results = [np.zeros(avals[0].shape, avals[0].dtype)]
            else:
                converted = self._convert(name, inputs, params, avals[0])
                results = [_Batched(self._rounded(converted, avals[0]), avals[0].shape)]
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _rounded(self, value: str, out: Any) -> str:
        """Runtimes have few operations on bfloat16, so such a value is held as a float32 that was rounded to it."""
        if out.dtype != jnp.bfloat16:
            return value
        return self.node("Cast", self.node("Cast", value, to=onnx.TensorProto.BFLOAT16), to=_type(out))

    def _convert(self, name: str, inputs: list[Any], params: dict[str, Any], out: Any) -> str:
        """The nodes for the primitive `name`, whose result for one row is like `out`. Returns the last one's name."""
        node, x, one = self.node, inputs[0], np.ones((), out.dtype)
        # jaxprs let a scalar meet an array; with a batch axis in front, it needs the array's rank.
        aligned = list(inputs)
        if name in (*_ELEMENTWISE, "ne", "clamp", "select_n"):
            for i, value in enumerate(inputs):
                if isinstance(value, _Batched) and len(value.shape) < out.ndim:
                    aligned[i] = node("Reshape", value, [0] + [1] * out.ndim)
        is_logical = out.dtype == bool
        match name:
            case "max" | "add" | "min" | "mul" if is_logical:
                return node("Or" if name in ("max", "add") else "And", *aligned)
            case "select_n" if is_logical and len(inputs) == 3:
                return node("Or", node("And", aligned[0], aligned[2]), node("And", node("Not", aligned[0]), aligned[1]))
            case "reduce_or" | "reduce_and" | "reduce_max" | "reduce_min" if is_logical:
                reduce = "ReduceMax" if name in ("reduce_or", "reduce_max") else "ReduceMin"
                numbers, axes = node("Cast", x, to=onnx.TensorProto.INT32), [axis + 1 for axis in params["axes"]]
                return node("Cast", node(reduce, numbers, axes, keepdims=0, noop_with_empty_axes=1), to=_type(out))
            case _ if name in _ELEMENTWISE:
                return node(_ELEMENTWISE[name], *aligned)
            case _ if name in _REDUCTIONS:
                axes = [axis + 1 for axis in params["axes"]]
                return node(_REDUCTIONS[name], x, axes, keepdims=0, noop_with_empty_axes=1)
            case "ne":
                return node("Not", node("Equal", *aligned))
            case "clamp":
                return node("Min", node("Max", aligned[1], aligned[0]), aligned[2])
            case "select_n" if len(inputs) == 3:
                return node("Where", aligned[0], aligned[2], aligned[1])
            case "round" if params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
                return node("Round", x)
            case "square":
                return node("Mul", x, x)
            case "integer_pow":
                return node("Pow", x, one * params["y"])
            case "rsqrt":
                return node("Reciprocal", node("Sqrt", x))
            case "log1p":
                return node("Log", node("Add", x, one))
            case "expm1":
                return node("Sub", node("Exp", x), one)
            case "erfc":
                return node("Sub", one, node("Erf", x))
            case "convert_element_type":
                return node("Cast", x, to=_type(out))
            case "argmax":
                return node("Cast", node("ArgMax", x, axis=params["axes"][0] + 1, keepdims=0), to=_type(out))
            case "reshape" | "squeeze" if params.get("dimensions") is None or name == "squeeze":
                return node("Reshape", x, [0, *out.shape])
            case "broadcast_in_dim":
                sizes = dict(zip(params["broadcast_dimensions"], x.shape, strict=True))
                reshaped = node("Reshape", x, [0, *(sizes.get(i, 1) for i in range(out.ndim))])
                return node("Expand", reshaped, [1, *out.shape])
            case "transpose":
                return node("Transpose", x, perm=[0, *(axis + 1 for axis in params["permutation"])])
            case "slice":
                bounds = (params["start_indices"], params["limit_indices"], range(1, out.ndim + 1))
                return node("Slice", x, *map(list, bounds), list(params["strides"] or [1] * out.ndim))
            case "stack":
                parts = [node("Unsqueeze", self.batched(value), [params["axis"] + 1]) for value in inputs]
                return node("Concat", *parts, axis=params["axis"] + 1)
            case "concatenate":
                parts = [self.batched(value) for value in inputs if 0 not in value.shape]
                return node("Concat", *parts, axis=params["dimension"] + 1)
            case "dot_general":
                return self._product(x, inputs[1], params["dimension_numbers"])
        raise InputError(
            f"The policy uses the operation '{name}', which has no ONNX form here. "
            f"Set {argument('format')} to stablehlo."
        )

    def _product(self, left: Any, right: Any, dimensions: Any) -> str:
        (left_sum, right_sum), (left_batch, right_batch) = dimensions
        plain = (left_sum, right_sum, left_batch) == ((len(left.shape) - 1,), (0,), ())
        if plain and not isinstance(right, _Batched) and len(right.shape) == 2:
            return self.node("MatMul", left, right)
        a = list(string.ascii_lowercase[: len(left.shape)])
        b = list(string.ascii_lowercase[len(a) : len(a) + len(right.shape)])
        for i, j in zip((*left_sum, *left_batch), (*right_sum, *right_batch), strict=True):
            b[j] = a[i]
        kept = [a[i] for i in left_batch] + [k for k in a if k not in b] + [k for k in b if k not in a]
        # The batch's axis is z.
        terms = ["".join(["z", *axes] if isinstance(x, _Batched) else axes) for x, axes in ((left, a), (right, b))]
        return self.node("Einsum", left, right, equation=f"{','.join(terms)}->z{''.join(kept)}")

    def _name(self, value: Any) -> str:
        """A constant is stored in the graph, under a new name."""
        if isinstance(value, _Batched):
            return value.name
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.int64 if isinstance(value, list) else None)
        array = array.astype(np.float32) if array.dtype == jnp.bfloat16 else array
        self.constants.append(numpy_helper.from_array(array, f"constant:{len(self.constants)}"))
        return self.constants[-1].name


def _type(aval: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(np.float32 if aval.dtype == jnp.bfloat16 else aval.dtype))


def to_onnx(form: Portable, metadata: dict[str, Any]) -> bytes:
    rows = list(form.inputs.values())
    closed, graph = jax.make_jaxpr(form.function)(*rows), _Graph(next(iter(form.inputs)))
    results = graph.run(closed, [_Batched(name, row.shape) for name, row in form.inputs.items()])
    for name, value in zip(form.outputs, results, strict=True):
        graph.nodes.append(helper.make_node("Identity", [graph.batched(value)], [name]))

    def described(names: Any, avals: Any) -> list[onnx.ValueInfoProto]:
        pairs = zip(names, avals, strict=True)
        return [helper.make_tensor_value_info(name, _type(aval), ["batch", *aval.shape]) for name, aval in pairs]

    ends = described(form.inputs, rows), described(form.outputs, closed.out_avals)
    model = helper.make_model(
        helper.make_graph(graph.nodes, "policy", *ends, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="evorl-ext",
        producer_version=__version__,
    )
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model.SerializeToString()
