"""The perceptron of `networks/mlp.py`, in forms that are quicker to compile and, on a CPU, to train."""

import math
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp

from evorl_ext.backend import layers
from evorl_ext.backend.hardware import on_cpu
from evorl_ext.trees import Tree

applies = on_cpu  # whether `apply` is worth using


def init(key: jax.Array, widths: tuple[int, ...], norm: str) -> Tree:
    """Parameters distributed as the module's own, from one draw: each costs a CPU about 0.1 s to compile.

    Args:
        key: A random key.
        widths: Of the inputs, each hidden layer and the outputs.
        norm: As in `MLP`.
    """
    params, shapes = {}, list(pairwise(widths))
    count = sum((fan_in + 1) * fan_out for fan_in, fan_out in shapes)
    noise = jax.random.uniform(key, (count,), jnp.float32, -1, 1)
    for layer, (fan_in, fan_out) in enumerate(shapes):
        weights, noise = jnp.split(noise, [(fan_in + 1) * fan_out])
        weights = weights.reshape(fan_in + 1, fan_out) / math.sqrt(fan_in)
        params[f"dense{layer}"] = {"kernel": weights[:-1], "bias": weights[-1]}
    if norm != "none":
        for layer, width in enumerate(widths[1:-1]):
            params[f"norm{layer}"] = {"scale": jnp.ones(width, jnp.float32), "bias": jnp.zeros(width, jnp.float32)}
    return params


@partial(jax.jit, static_argnums=(2, 3, 4), inline=True)  # an update runs each network several times: trace it once
def apply(params: Tree, rows: jax.Array, depth: int, norm: str, dtype: str) -> jax.Array:
    """What `MLP.apply` gives, with gradients in reverse mode only.

    Args:
        params: The module's parameters.
        rows: A batch of inputs.
        depth: The number of hidden layers.
        norm: As in `MLP`.
        dtype: Of the products between hidden layers.
    """
    x = rows
    for i in range(depth):
        kernel, bias = params[f"dense{i}"]["kernel"], params[f"dense{i}"]["bias"]
        x = layers.product(x, kernel, "float32" if i == 0 else dtype)
        if norm == "before_relu":
            x = layers.relu(layers.layer_norm(x, bias, params[f"norm{i}"]["scale"], params[f"norm{i}"]["bias"]))
        else:
            x = layers.relu(layers.add(x, bias))
        if norm == "after_relu":
            x = layers.layer_norm(x, jnp.zeros_like(bias), params[f"norm{i}"]["scale"], params[f"norm{i}"]["bias"])
            x = layers.stored(x)
    head = params[f"dense{depth}"]
    return layers.add(layers.product(x, head["kernel"], "float32"), head["bias"])
