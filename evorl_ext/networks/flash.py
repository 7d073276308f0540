"""FlashSAC's network (Kim et al. 2026, arXiv 2604.04539): residual blocks, batch statistics and unit weights.

Its variables hold the statistics beside the weights, so whatever copies, saves or exports one takes the other.
They get no gradient, so the optimiser leaves them alone.
"""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from evorl_ext.networks.layers import trained_product
from evorl_ext.trees import Tree

_WIDENING = 4


class Flash(nn.Module):
    width: int
    blocks: int
    outputs: int
    dtype: str = "float32"  # of the blocks' products, in `run` and `learn`

    @nn.compact
    def __call__(self, x: jax.Array, batch_statistics: bool = False) -> jax.Array:
        def dense(name: str, features: int, bias: bool = False, dtype: str = "float32") -> nn.Dense:
            def rounded(x: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
                return trained_product(x, kernel, dtype)

            first, product = nn.initializers.orthogonal(), None if dtype == "float32" else rounded
            return nn.Dense(features, bias, kernel_init=first, dot_general=product, name=name)

        def norm(name: str) -> nn.BatchNorm:
            return nn.BatchNorm(not batch_statistics, momentum=0.99, epsilon=1e-5, use_fast_variance=False, name=name)

        x = dense("embed", self.width)(norm("input_norm")(x))
        for i in range(self.blocks):
            wide = nn.relu(norm(f"wide_norm{i}")(dense(f"wide{i}", _WIDENING * self.width, dtype=self.dtype)(x)))
            x = x + nn.relu(norm(f"narrow_norm{i}")(dense(f"narrow{i}", self.width, dtype=self.dtype)(wide)))
        return dense("head", self.outputs, bias=True)(nn.RMSNorm(epsilon=1e-6, name="output_norm")(x))

    @nn.nowrap
    def create(self, key: jax.Array, inputs: int) -> Tree:
        return self.constrain(self.init(key, jnp.zeros(inputs, jnp.float32)))

    @nn.nowrap
    def run(self, variables: Tree, x: jax.Array) -> Any:
        """With the running statistics, so that no row depends on another."""
        return self.apply(self.with_statistics(variables, jax.lax.stop_gradient(variables["batch_stats"])), x)

    @nn.nowrap
    def predict(self, variables: Tree, x: jax.Array) -> Any:
        return self.clone(dtype="float32").run(variables, x)

    @nn.nowrap
    def learn(self, variables: Tree, x: jax.Array, beside: jax.Array) -> tuple[jax.Array, Tree]:
        """The outputs for `x`, normalised as one batch with `beside`, and the new running statistics."""
        outputs, changed = self.apply(variables, jnp.concatenate([x, beside]), True, mutable=["batch_stats"])
        return outputs[: len(x)], changed["batch_stats"]

    @nn.nowrap
    def with_statistics(self, variables: Tree, statistics: Tree) -> Tree:
        return variables | {"batch_stats": statistics}

    @nn.nowrap
    def constrain(self, variables: Tree) -> Tree:
        """Each unit's incoming weights at norm 1, and each norm layer's scale and bias at norm sqrt(width)."""

        def layer(own: dict[str, jax.Array]) -> dict[str, jax.Array]:
            if "kernel" in own:
                return own | {"kernel": own["kernel"] * jax.lax.rsqrt(jnp.sum(own["kernel"] ** 2, axis=0) + 1e-16)}
            factor = math.sqrt(len(own["scale"])) * jax.lax.rsqrt(sum(jnp.sum(v**2) for v in own.values()) + 1e-16)
            return {name: factor * value for name, value in own.items()}

        return variables | {"params": {name: layer(own) for name, own in variables["params"].items()}}
