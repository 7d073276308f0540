"""The multilayer perceptron that actors and critics are made of."""

import math
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from evorl_ext.trees import Tree


def _dense(features: int, name: str) -> nn.Dense:
    return nn.Dense(features, kernel_init=nn.initializers.zeros, name=name)  # `create` draws the weights


class MLP(nn.Module):
    """Dense and ReLU layers with a linear head. `norm` places a LayerNorm in each hidden layer."""

    hidden_sizes: tuple[int, ...]
    outputs: int
    norm: Literal["none", "before_relu", "after_relu"] = "none"

    @nn.compact
    def __call__(self, x: jax.Array, dropout: tuple[jax.Array, jax.Array] | None = None) -> jax.Array:
        """`dropout` is a key and a rate; flax's own layer cannot take a traced rate."""
        for i, width in enumerate(self.hidden_sizes):
            x = _dense(width, f"dense{i}")(x)
            if self.norm == "none":
                x = nn.relu(x)
            else:
                norm = nn.LayerNorm(epsilon=1e-5, use_fast_variance=False, name=f"norm{i}")
                x = nn.relu(norm(x)) if self.norm == "before_relu" else norm(nn.relu(x))
            if dropout is not None:
                key, rate = dropout
                keep = jax.random.uniform(jax.random.fold_in(key, i), x.shape, x.dtype) >= rate
                x = jnp.where(keep, x / (1 - rate), 0)
        return _dense(self.outputs, f"dense{len(self.hidden_sizes)}")(x)

    @nn.nowrap
    def create(self, key: jax.Array, inputs: int) -> Tree:
        """Fresh parameters, as a plain dict: kernels and biases are uniform in +-1/sqrt(fan_in)."""
        params = self.init(key, jnp.zeros(inputs, jnp.float32))["params"]
        shapes = list(zip((inputs, *self.hidden_sizes), (*self.hidden_sizes, self.outputs), strict=True))
        # One draw for all layers, as each draw costs a CPU about 0.1 s to compile.
        noise = jax.random.uniform(key, (sum((i + 1) * o for i, o in shapes),), jnp.float32, -1, 1)
        for layer, (fan_in, fan_out) in enumerate(shapes):
            own, noise = jnp.split(noise, [(fan_in + 1) * fan_out])
            own = own.reshape(fan_in + 1, fan_out) / math.sqrt(fan_in)
            params[f"dense{layer}"] = {"kernel": own[:-1], "bias": own[-1]}
        return params

    @nn.nowrap
    def run(self, params: Tree, x: jax.Array, dropout: tuple[jax.Array, jax.Array] | None = None) -> Any:
        return self.apply({"params": params}, x, dropout)

    # It keeps no statistics and no constraint. These let SAC treat it like `Flash`.

    @nn.nowrap
    def learn(self, params: Tree, x: jax.Array, beside: jax.Array) -> tuple[jax.Array, None]:
        return self.run(params, x), None

    @nn.nowrap
    def with_statistics(self, params: Tree, statistics: None) -> Tree:
        return params

    @nn.nowrap
    def constrain(self, params: Tree) -> Tree:
        return params
