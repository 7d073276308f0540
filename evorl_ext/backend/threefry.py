"""JAX's default random numbers, bit for bit, as one fused kernel.

On a CPU, JAX makes each draw a loop of some fifty small kernels, which are slow to compile and to run.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl, threefry_prng_impl
from jax.typing import ArrayLike

from evorl_ext.backend.hardware import on_cpu

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


@jax.jit
def _hash(key: jax.Array, count: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011), of the words 0 and `count`."""
    words = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    left, right = words[0], count + words[1]
    for group in range(1, 6):
        for turn in _ROTATIONS[(group - 1) % 2]:
            left += right
            right = left ^ ((right << np.uint32(turn)) | (right >> np.uint32(32 - turn)))
        left, right = left + words[group % 3], right + words[(group + 1) % 3] + np.uint32(group)
    return left, right


def _counts(shape: tuple[int, ...]) -> jax.Array:
    return jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _split(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return _fold_in(key, _counts(shape))


def _fold_in(key: jax.Array, count: ArrayLike) -> jax.Array:
    count = jnp.asarray(count, np.uint32)
    left, right = _hash(key, jnp.broadcast_to(count[..., None], (*count.shape, 2)))
    return jnp.where(np.array([True, False]), left, right)


def _bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    if width != 32 or math.prod(shape) > 2**32:
        return threefry_prng_impl.random_bits(key, width, shape)
    return jnp.bitwise_xor(*_hash(key, _counts(shape)))


_FUSED = define_prng_impl(
    key_shape=(2,),
    seed=threefry_prng_impl.seed,
    split=_split,
    random_bits=_bits,
    fold_in=_fold_in,
    name="fused",
    tag="fused",
)


def fused(key: jax.Array) -> jax.Array:
    """A key that draws the same numbers, faster on a CPU. Any but JAX's default kind is left as it is."""
    usual = jax.config.values["jax_threefry_partitionable"] and jax.random.key_impl(key) == "threefry2x32"
    if not on_cpu() or not usual:
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_FUSED)


def ordinary(key: jax.Array) -> jax.Array:
    """Undoes `fused`, for others' code: `jax.random.poisson` takes no other kind, and a state may keep the key."""
    if jax.random.key_impl(key) != _FUSED:
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl="threefry2x32")
