"""The multilayer perceptron that actors and critics are made of."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp

from evorl_ext.networks import layers
from evorl_ext.trees import Tree

Dropout = tuple[jax.Array, jax.Array]  # a key and a rate


@dataclass(frozen=True)
class MLP:
    """Dense and ReLU layers with a linear head. `norm` places a LayerNorm in each hidden layer."""

    hidden_sizes: tuple[int, ...]
    outputs: int
    norm: Literal["none", "before_relu", "after_relu"] = "none"
    dtype: str = "float32"  # of the products between hidden layers, in `run`

    def create(self, key: jax.Array, inputs: int) -> Tree:
        """Fresh parameters, as a plain dict: kernels and biases are uniform in +-1/sqrt(fan_in)."""
        params = {}
        shapes = list(zip((inputs, *self.hidden_sizes), (*self.hidden_sizes, self.outputs), strict=True))
        # One draw for all layers, as each draw costs a CPU about 0.1 s to compile.
        noise = jax.random.uniform(key, (sum((i + 1) * o for i, o in shapes),), jnp.float32, -1, 1)
        for layer, (fan_in, fan_out) in enumerate(shapes):
            own, noise = jnp.split(noise, [(fan_in + 1) * fan_out])
            own = own.reshape(fan_in + 1, fan_out) / math.sqrt(fan_in)
            params[f"dense{layer}"] = {"kernel": own[:-1], "bias": own[-1]}
        for layer, width in enumerate(self.hidden_sizes if self.norm != "none" else ()):
            params[f"norm{layer}"] = {"scale": jnp.ones(width, jnp.float32), "bias": jnp.zeros(width, jnp.float32)}
        return params

    def run(self, params: Tree, x: jax.Array, dropout: Dropout | None = None) -> jax.Array:
        """For training, with gradients in reverse mode only."""
        return self._outputs(params, x, dropout, True)

    def predict(self, params: Tree, x: jax.Array) -> jax.Array:
        """For a policy: in float32, and open to every transformation."""
        return self._outputs(params, x, None, False)

    @partial(jax.jit, static_argnums=(0, 4), inline=True)  # an update runs each network several times: trace it once
    def _outputs(self, params: Tree, x: jax.Array, dropout: Dropout | None, training: bool) -> jax.Array:
        add, norm = (layers.trained_add, layers.trained_layer_norm) if training else (jnp.add, layers.layer_norm)
        depth = len(self.hidden_sizes)

        def product(i: int, x: jax.Array) -> tuple[jax.Array, jax.Array]:
            """And the bias that goes with it."""
            own, dtype = params[f"dense{i}"], self.dtype if 0 < i < depth else "float32"
            return layers.trained_product(x, own["kernel"], dtype) if training else x @ own["kernel"], own["bias"]

        for i in range(depth):
            x, bias = product(i, x)
            if self.norm == "before_relu":
                x = jax.nn.relu(norm(x, bias, params[f"norm{i}"]["scale"], params[f"norm{i}"]["bias"]))
            else:
                x = jax.nn.relu(add(x, bias))
            if self.norm == "after_relu":
                x = norm(x, jnp.zeros_like(bias), params[f"norm{i}"]["scale"], params[f"norm{i}"]["bias"])
            if dropout is not None:
                key, rate = dropout
                keep = jax.random.uniform(jax.random.fold_in(key, i), x.shape, x.dtype) >= rate
                x = jnp.where(keep, x / (1 - rate), 0)
        return add(*product(depth, x))

    # It keeps no statistics and no constraint. These let SAC treat it like `Flash`.

    def learn(self, params: Tree, x: jax.Array, beside: jax.Array) -> tuple[jax.Array, None]:
        return self.run(params, x), None

    def with_statistics(self, params: Tree, statistics: None) -> Tree:
        return params

    def constrain(self, params: Tree) -> Tree:
        return params
