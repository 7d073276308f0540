"""FlashSAC's network (Kim et al. 2026, arXiv 2604.04539): residual blocks, batch statistics and unit weights."""

import math
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from evorl_ext.errors import InputError
from evorl_ext.trees import Tree

_WIDENING = 4


class Flash(nn.Module):
    """BatchNorm, a linear embedding, residual blocks, RMSNorm and a linear head.

    Attributes:
        width: Of the embedding. Each block widens it four times, and narrows it again.
        blocks: How many residual blocks there are.
        outputs: The head's width.
        dtype: Of the blocks' products.
    """

    width: int
    blocks: int
    outputs: int
    dtype: str = "float32"

    @classmethod
    def of_sizes(cls, sizes: tuple[int, ...], outputs: int, dtype: str) -> Self:
        """A block for each of `sizes`."""
        if len(set(sizes)) > 1:
            raise InputError("The flash network adds each block to its input, so its hidden sizes must all be equal.")
        return cls(sizes[0], len(sizes), outputs, dtype)

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        def dense(name: str, features: int, x: jax.Array, bias: bool = False, dtype: str = "float32") -> jax.Array:
            layer = nn.Dense(features, bias, dtype, kernel_init=nn.initializers.orthogonal(), name=name)
            return layer(x).astype(jnp.float32)

        def norm(name: str, x: jax.Array) -> jax.Array:
            return nn.BatchNorm(not train, momentum=0.99, epsilon=1e-5, use_fast_variance=False, name=name)(x)

        x = dense("embed", self.width, norm("input_norm", x))
        for i in range(self.blocks):
            wide = nn.relu(norm(f"wide_norm{i}", dense(f"wide{i}", _WIDENING * self.width, x, dtype=self.dtype)))
            x = x + nn.relu(norm(f"narrow_norm{i}", dense(f"narrow{i}", self.width, wide, dtype=self.dtype)))
        return dense("head", self.outputs, nn.RMSNorm(epsilon=1e-6, name="output_norm")(x), bias=True)


def unit_norms(params: Tree) -> Tree:
    """Each unit's incoming weights at norm 1, and each norm layer's scale and bias at norm sqrt(width)."""

    def rescaled(layer: dict[str, jax.Array]) -> dict[str, jax.Array]:
        if "kernel" in layer:
            return layer | {"kernel": layer["kernel"] * jax.lax.rsqrt(jnp.sum(layer["kernel"] ** 2, axis=0) + 1e-16)}
        factor = math.sqrt(len(layer["scale"])) * jax.lax.rsqrt(sum(jnp.sum(v**2) for v in layer.values()) + 1e-16)
        return {name: factor * value for name, value in layer.items()}

    return {name: layer if name == "trunk" else rescaled(layer) for name, layer in params.items()}
