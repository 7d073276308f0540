"""The multilayer perceptron that actors and critics are made of."""

import math
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from evorl_ext.trees import Tree


def _dense(features: int, fan_in: int, name: str) -> nn.Dense:
    bound = 1 / math.sqrt(fan_in)

    def uniform(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return nn.Dense(features, kernel_init=uniform, bias_init=uniform, name=name)


class MLP(nn.Module):
    """Dense and ReLU layers with a linear head. `norm` places a LayerNorm in each hidden layer."""

    hidden_sizes: tuple[int, ...]
    outputs: int
    norm: Literal["none", "before_relu", "after_relu"] = "none"

    @nn.compact
    def __call__(self, x: jax.Array, dropout: tuple[jax.Array, jax.Array] | None = None) -> jax.Array:
        """`dropout` is a key and a rate; flax's own layer cannot take a traced rate."""
        for i, width in enumerate(self.hidden_sizes):
            x = _dense(width, x.shape[-1], f"dense{i}")(x)
            if self.norm == "none":
                x = nn.relu(x)
            else:
                norm = nn.LayerNorm(epsilon=1e-5, use_fast_variance=False, name=f"norm{i}")
                x = nn.relu(norm(x)) if self.norm == "before_relu" else norm(nn.relu(x))
            if dropout is not None:
                key, rate = dropout
                keep = jax.random.uniform(jax.random.fold_in(key, i), x.shape, x.dtype) >= rate
                x = jnp.where(keep, x / (1 - rate), 0)
        return _dense(self.outputs, x.shape[-1], f"dense{len(self.hidden_sizes)}")(x)

    @nn.nowrap
    def create(self, key: jax.Array, inputs: int) -> Tree:
        """Fresh parameters, as a plain dict."""
        return self.init(key, jnp.zeros(inputs, jnp.float32))["params"]

    @nn.nowrap
    def run(self, params: Tree, x: jax.Array, dropout: tuple[jax.Array, jax.Array] | None = None) -> Any:
        return self.apply({"params": params}, x, dropout)
