"""One way to call any Flax module as an actor or a critic, and a pair of them."""

import inspect
import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from evorl_ext.backend import mlp as tuned_mlp
from evorl_ext.backend.hardware import on_cpu
from evorl_ext.errors import InputError
from evorl_ext.networks.flash import Flash, unit_norms
from evorl_ext.networks.mlp import MLP, unit_columns
from evorl_ext.networks.trunk import Trunk
from evorl_ext.plugins import nnx_class_of
from evorl_ext.trees import Tree, take

Variables = dict[str, Tree]  # Flax's collections: "params", and "batch_stats" where there are any
WithStats = tuple[jax.Array, Variables]  # a result of training mode, and the batch statistics that changed

# The names that modules give their mode, with its value in training.
_MODES = {"train": True, "training": True, "is_training": True, "deterministic": False, "use_running_average": False}


@dataclass(frozen=True)
class Network:
    """The module always sees a batch. Inputs here may have any leading axes, and outputs have one more."""

    module: nn.Module
    inputs: tuple[int, ...]  # their widths. A module whose call takes one array gets them joined
    tuned: bool = False  # use the forms of `backend/`, which have no forward-mode derivative
    trunk: Trunk | None = None  # it makes features of the first input, and its parameters are under "trunk"
    precision: str | None = None  # of its products; None leaves JAX's own
    unit_weights: bool = False  # whether a perceptron's hidden units keep their incoming weights at norm 1

    def __hash__(self) -> int:
        return hash((type(self.module), self.inputs))  # a module that holds a list has no hash

    @cached_property
    def body(self) -> "Network":
        """What comes after the trunk."""
        return replace(self, inputs=(self.trunk.outputs, *self.inputs[1:]), trunk=None) if self.trunk else self

    def features(self, variables: Variables, obs: jax.Array, hidden: Any = None, restart: Any = None) -> Any:
        """The body's first input, and the trunk's next memory."""
        if self.trunk is None:
            return obs, None
        native = self.tuned and not on_cpu()  # a saved policy keeps to products, which every export has
        with self._precision():
            return self.trunk.apply({"params": variables["params"].get("trunk", {})}, obs, hidden, restart, native)

    def init(self, key: jax.Array) -> Variables:
        if self.trunk is not None:
            body = self.body.init(key)
            trunk_key, _ = jax.random.split(jax.random.fold_in(key, 1))
            trunk = self.trunk.init(trunk_key, jnp.zeros((1, self.inputs[0])), self.trunk.first_hidden(1))
            return body | {"params": body["params"] | {"trunk": trunk["params"]}} if trunk.get("params") else body
        if isinstance(mlp := self.module, MLP):
            widths = sum(self.inputs), *mlp.hidden_sizes, mlp.outputs
            return self.constrain({"params": tuned_mlp.init(key, widths, mlp.norm)})
        keys, rows = dict.fromkeys(("params", "dropout"), key), [jnp.zeros((2, n)) for n in self.inputs]
        return self.constrain({"params": {}} | dict(self.module.init(keys, *self._rows(rows), **self._mode(False))))

    def apply(self, variables: Variables, *inputs: jax.Array) -> jax.Array:
        """With running statistics and no dropout, so that no row depends on another."""
        with self._precision():
            return self._call(variables, inputs, None, None)[0]

    def train(self, variables: Variables, key: jax.Array, *inputs: jax.Array, dropout: Any = None) -> WithStats:
        """In training mode. It also gives the collections that changed."""
        with self._precision():
            return self._call(variables, inputs, key, dropout)

    def constrain(self, variables: Variables) -> Variables:
        """What must follow each step: weights that are kept at unit norm go back to it."""
        if isinstance(self.module, Flash):
            return variables | {"params": unit_norms(variables["params"])}
        if isinstance(self.module, MLP) and self.unit_weights:
            return variables | {"params": unit_columns(variables["params"], len(self.module.hidden_sizes))}
        return variables

    def for_policy(self) -> "Network":
        """The plain module, in float32 if it is one of ours."""
        module = self.module.clone(dtype="float32") if self._built_in else self.module
        return replace(self, module=module, tuned=False, precision=None, unit_weights=False)

    def takes(self, argument: str) -> bool:
        return argument in self._arguments

    @cached_property
    def tanh_factor(self) -> float | None:
        """If the outputs are those of a tanh times a number, that number."""
        if self._built_in:
            return None
        if self.trunk:
            return self.body.tanh_factor
        variables = jax.eval_shape(lambda: self.init(jax.random.key(0)))
        rows = [jax.ShapeDtypeStruct((2, width), jnp.float32) for width in self.inputs]
        traced = jax.make_jaxpr(lambda v, *x: self.module.apply(v, *self._rows(x), **self._mode(False)))
        jaxpr = traced(variables, *rows).jaxpr
        return _tanh_factor(jaxpr, jaxpr.outvars[0])

    def check(self, role: str, widths: dict[int, str]) -> int:
        """The width of the outputs, which must be one of `widths`. They say what each would mean."""
        if self.trunk is not None:
            return self.body.check(role, widths)
        if isinstance(self.module, MLP | Flash) and self.module.outputs in widths:
            return self.module.outputs
        if not isinstance(self.module, nn.Module):
            raise InputError(
                f"{role} must be an instance of a flax.linen.Module or of NNX, not a {type(self.module).__qualname__}."
            )
        kind = nnx_class_of(self.module.source) if self._is_nnx else type(self.module)
        name, rows = f"{role}: {kind.__name__}", 7

        def outputs() -> Any:
            key, given = jax.random.key(0), self._rows([jnp.zeros((rows, width)) for width in self.inputs])
            variables = self.init(key)
            self.module.apply(variables, *given, **self._mode(True), rngs={"dropout": key}, mutable="batch_stats")
            return self.module.apply(variables, *given, **self._mode(False))

        try:
            found = jax.eval_shape(outputs)
        except Exception as error:  # whatever the user's code raises
            shapes = " and ".join(f"(batch, {width})" for width in self.inputs)
            raise InputError(f"{name} fails on inputs of shape {shapes}: {error}") from error
        shape = getattr(found, "shape", None)
        if shape not in [(rows, width) for width in widths] and not (shape == (rows,) and 1 in widths):
            wanted = " or ".join(f"({rows}, {width}), {meaning}" for width, meaning in widths.items())
            got = f"shape {shape}" if shape is not None else f"a {type(found).__name__}"
            message = f"{name} returns {got} for a batch of {rows}. It must return one array of shape {wanted}."
            if isinstance(found, tuple):
                message += " Concatenate an actor's outputs. Give one critic, of which two are made."
            raise InputError(message)
        return found.size // rows

    @property
    def _built_in(self) -> bool:
        return isinstance(self.module, MLP | Flash)

    @property
    def _is_nnx(self) -> bool:
        return nnx_class_of(getattr(self.module, "source", None)) is not None

    @cached_property
    def _arguments(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.module.call if self._is_nnx else self.module.__call__).parameters)

    def _precision(self) -> AbstractContextManager[Any]:
        return jax.default_matmul_precision(self.precision) if self.precision else nullcontext()

    def _mode(self, train: bool) -> dict[str, Any]:
        modes = {name: train == in_training for name, in_training in _MODES.items() if self.takes(name)}
        return modes | {"train": train} if self._is_nnx else modes

    def _rows(self, inputs: Any) -> list[jax.Array]:
        """The inputs as batches: apart if the module's call takes the action as a second array, and else joined."""
        rows = [jnp.reshape(x, (-1, width)) for x, width in zip(inputs, self.inputs, strict=True)]
        arrays = [p for p in self._arguments.values() if p.kind is p.POSITIONAL_OR_KEYWORD and p.name not in _MODES]
        takes_action = len(arrays) > 1 and (arrays[1].default is arrays[1].empty or arrays[1].name.startswith("act"))
        return rows if takes_action else [jnp.concatenate(rows, axis=-1)]

    def _call(self, variables: Variables, inputs: Any, key: Any, dropout: Any) -> WithStats:
        if self.trunk is not None:
            return self.body._call(variables, (self.features(variables, inputs[0])[0], *inputs[1:]), key, dropout)
        module, rows = self.module, self._rows(inputs)
        outputs: Any
        changed: Any = {}
        if self.tuned and isinstance(module, MLP) and dropout is None and not self.precision and tuned_mlp.applies():
            outputs = tuned_mlp.apply(variables["params"], rows[0], len(module.hidden_sizes), module.norm, module.dtype)
        elif key is None:
            outputs = module.apply(variables, *rows, **self._mode(False))
        else:
            options = self._mode(True) | ({} if dropout is None else {"dropout": dropout})
            outputs, changed = module.apply(variables, *rows, **options, rngs={"dropout": key}, mutable="batch_stats")
        return outputs.astype(jnp.float32).reshape(*jnp.shape(inputs[0])[:-1], -1), dict(changed)


@dataclass(frozen=True)
class Twins:
    """Networks of one shape. Each collection of their variables is a tuple, and outputs start with an axis for them."""

    network: Network
    count: int = 2

    def init(self, keys: Any) -> Variables:
        return _paired([self.network.init(key) for key in keys])

    def apply(self, variables: Variables, *inputs: jax.Array) -> jax.Array:
        return self._both(lambda twin, _: (self.network.apply(twin, *inputs), {}), variables)[0]

    def train(self, variables: Variables, key: jax.Array, *inputs: jax.Array) -> WithStats:
        return self._both(lambda twin, i: self.network.train(twin, jax.random.fold_in(key, i), *inputs), variables)

    def constrain(self, variables: Variables) -> Variables:
        return _paired([self.network.constrain(twin) for twin in _apart(variables)])

    def _both(self, function: Any, variables: Variables) -> WithStats:
        if on_cpu():  # where a batched product is slower than two in turn
            outputs, changed = zip(*map(function, _apart(variables), range(self.count)), strict=True)
            return jnp.stack(outputs), _paired(changed)
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *_apart(variables))
        both, changes = jax.vmap(function)(stacked, jnp.arange(self.count))
        return both, _paired([take(changes, i) for i in range(self.count)])


def train_jointly(
    network: Network | Twins, variables: Variables, key: jax.Array, inputs: Any, others: Any
) -> WithStats:
    """`network.train` on `inputs`, whose batch statistics take in the rows of `others` too."""
    if "batch_stats" not in variables:
        return network.train(variables, key, *inputs)
    outputs, changed = network.train(variables, key, *map(jnp.concatenate, zip(inputs, others, strict=True)))
    return outputs[..., : len(inputs[0]), :], changed


def _tanh_factor(jaxpr: Any, output: Any) -> float | None:
    """Follows `output` back through what only scales, clips or reshapes it."""
    maker = next((eqn for eqn in jaxpr.eqns if any(result is output for result in eqn.outvars)), None)
    if maker is None:
        return None
    name, arrays = maker.primitive.name, [operand for operand in maker.invars if not hasattr(operand, "val")]
    if name == "tanh":
        return 1.0
    if name == "jit" and maker.params["name"] != "clip":
        inner = maker.params["jaxpr"].jaxpr
        return _tanh_factor(inner, inner.outvars[maker.outvars.index(output)])
    if name not in ("jit", "mul", "reshape", "squeeze", "convert_element_type") or len(arrays) != 1:
        return None
    factor = _tanh_factor(jaxpr, arrays[0])
    if factor is None or name != "mul":
        return factor
    return factor * math.prod(float(operand.val) for operand in maker.invars if hasattr(operand, "val"))


def _paired(variables: Any) -> Variables:
    return {name: tuple(twin[name] for twin in variables) for name in variables[0]}


def _apart(variables: Variables) -> list[Variables]:
    return [{name: pair[i] for name, pair in variables.items()} for i in range(len(variables["params"]))]
