"""The multilayer perceptron that actors and critics are made of."""

import math
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from evorl_ext.backend.layers import EPSILON


class MLP(nn.Module):
    """Dense and ReLU layers with a linear head. Kernels and biases start uniform in +-1/sqrt(fan_in).

    Attributes:
        hidden_sizes: Widths of the hidden layers.
        outputs: The head's width.
        norm: Where each hidden layer has a LayerNorm.
        dtype: Of the products between hidden layers. The first layer and the head stay float32.
    """

    hidden_sizes: tuple[int, ...]
    outputs: int
    norm: Literal["none", "before_relu", "after_relu"] = "none"
    dtype: str = "float32"

    @nn.compact
    def __call__(self, x: jax.Array, dropout: Any = None) -> jax.Array:
        """`dropout` is a rate, and may be traced."""

        def dense(layer: int, width: int, x: jax.Array, dtype: str = "float32") -> jax.Array:
            def uniform(key: jax.Array, shape: Any, dtype: Any = jnp.float32, *_: Any) -> jax.Array:
                return jax.random.uniform(key, shape, dtype, -1, 1) / math.sqrt(x.shape[-1])

            linear = nn.Dense(width, dtype=dtype, kernel_init=uniform, bias_init=uniform, name=f"dense{layer}")
            return linear(x).astype(jnp.float32)

        for layer, width in enumerate(self.hidden_sizes):
            x = dense(layer, width, x, "float32" if layer == 0 else self.dtype)
            if self.norm == "none":
                x = nn.relu(x)
            else:
                norm = nn.LayerNorm(EPSILON, use_fast_variance=False, name=f"norm{layer}")
                x = nn.relu(norm(x)) if self.norm == "before_relu" else norm(nn.relu(x))
            if dropout is not None:  # nn.Dropout compares its rate in Python
                x = jnp.where(jax.random.uniform(self.make_rng("dropout"), x.shape) >= dropout, x / (1 - dropout), 0)
        return dense(len(self.hidden_sizes), self.outputs, x)


def orthogonal(key: jax.Array, params: dict[str, Any], last_gain: float) -> dict[str, Any]:
    """An MLP's `params`, with orthogonal kernels and biases of zero."""
    layers = sum(name.startswith("dense") for name in params)

    def layer(index: int) -> dict[str, jax.Array]:
        shape, gain = params[f"dense{index}"]["kernel"].shape, last_gain if index == layers - 1 else math.sqrt(2)
        kernel = nn.initializers.orthogonal(gain)(jax.random.fold_in(key, index), shape, jnp.float32)
        return {"kernel": kernel, "bias": jnp.zeros(shape[1], jnp.float32)}

    return params | {f"dense{index}": layer(index) for index in range(layers)}


def unit_columns(params: dict[str, Any], depth: int) -> dict[str, Any]:
    """An MLP's `params`, with each hidden unit's incoming weights at norm 1.

    Under a LayerNorm, weights that grow make each step count for less, until the network hardly learns.
    """

    def layer(weights: dict[str, jax.Array]) -> dict[str, jax.Array]:
        kernel = weights["kernel"]
        squares = jnp.matmul(jnp.ones(len(kernel)), kernel**2, precision="highest")  # quicker than a sum, on a CPU
        return weights | {"kernel": kernel * jax.lax.rsqrt(squares + 1e-16)}

    return params | {f"dense{index}": layer(params[f"dense{index}"]) for index in range(depth)}
