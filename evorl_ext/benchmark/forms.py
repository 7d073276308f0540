"""Holds each form that is tuned for a CPU to the plain one, and times both, on whatever hardware is here."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.backend import layers
from evorl_ext.backend import mlp as tuned_mlp
from evorl_ext.backend.timing import seconds_per_call
from evorl_ext.benchmark.reference import TOLERANCE, error_of
from evorl_ext.networks.heads import spread
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.trunk import Convolution
from evorl_ext.trees import Tree

_REPEATS = 20  # inside one call, as a training loop has them
_SECONDS = 0.3


class Forms(NamedTuple):
    """Two functions of `inputs` that should agree."""

    tuned: Callable[[Tree], Tree]
    plain: Callable[[Tree], Tree]
    inputs: Tree


def perceptron(key: jax.Array) -> Forms:
    rows = jax.random.normal(key, (128, 16))

    def tuned(params: Tree) -> jax.Array:
        return jnp.mean(tuned_mlp.apply(params, rows, 2, "before_relu", "float32") ** 2)

    def plain(params: Tree) -> jax.Array:
        outputs: Any = MLP((64, 64), 8, "before_relu").apply({"params": params}, rows)
        return jnp.mean(outputs**2)

    return Forms(jax.grad(tuned), jax.grad(plain), tuned_mlp.init(key, (16, 64, 64, 8), "before_relu"))


def projection(key: jax.Array) -> Forms:
    probs, position = jax.random.uniform(key, (2, 128, 51))
    return Forms(lambda given: layers.scatter(*given), lambda given: spread(*given), (probs, 50 * position))


def convolution(key: jax.Array) -> Forms:
    images, layer = jax.random.normal(key, (32, 10, 10, 8)), Convolution(side=3, features=16)

    def loss(native: bool, variables: Tree) -> jax.Array:
        outputs: Any = layer.apply(variables, images, native)
        return jnp.mean(outputs**2)

    return Forms(jax.grad(partial(loss, False)), jax.grad(partial(loss, True)), layer.init(key, images))


FORMS = {"perceptron": perceptron, "projection": projection, "convolution": convolution}


def compared(forms: Forms) -> dict[str, Any]:
    with jax.default_matmul_precision("highest"):  # accelerators round products by default
        got, expected = (jax.tree.leaves(jax.jit(form)(forms.inputs)) for form in (forms.tuned, forms.plain))
    error = max(error_of(own, np.asarray(other)) for own, other in zip(got, expected, strict=True))
    speedup = _seconds(forms.plain, forms.inputs) / _seconds(forms.tuned, forms.inputs)
    return {"error": error, "passed": error < TOLERANCE, "speedup": speedup}


def _seconds(form: Callable[[Tree], Tree], inputs: Tree) -> float:
    repeated = jax.tree.map(lambda leaf: jnp.stack([leaf] * _REPEATS), inputs)
    program = jax.jit(partial(jax.lax.map, form)).lower(repeated).compile()
    return seconds_per_call(lambda: program(repeated), _SECONDS)
