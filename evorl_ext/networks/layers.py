"""Dense and LayerNorm layers, with gradients written out so that they make few passes over a batch."""

from typing import Any

import jax
import jax.numpy as jnp

_EPSILON = 1e-5
_SHORT = 16


def weighted_sum(x: jax.Array, weights: jax.Array | None = None) -> jax.Array:
    """Over the last axis. XLA's CPU backend does it several times faster as a product with a vector."""
    if jax.default_backend() != "cpu":
        return jnp.sum(x if weights is None else x * weights, axis=-1)
    return jnp.matmul(x, jnp.ones(x.shape[-1], x.dtype) if weights is None else weights, precision="highest")


def _batch_sum(x: jax.Array) -> jax.Array:
    rows = x.reshape(-1, x.shape[-1])
    return jnp.ones(len(rows), x.dtype) @ rows if jax.default_backend() == "cpu" else rows.sum(axis=0)


def _settled(x: jax.Array) -> jax.Array:
    """Keeps XLA's CPU backend from fusing what makes `x` into a reader that it cannot vectorise."""
    return jax.lax.optimization_barrier(x) if jax.default_backend() == "cpu" else x


def product(a: jax.Array, b: jax.Array, dtype: str) -> jax.Array:
    """`a @ b` in float32, from factors rounded to `dtype`."""
    return jnp.matmul(a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


def dense(x: jax.Array, kernel: jax.Array, bias: jax.Array, dtype: str) -> jax.Array:
    return product(x, kernel, dtype) + bias


def _dense_forward(x: jax.Array, kernel: jax.Array, bias: jax.Array, dtype: str) -> tuple[jax.Array, Any]:
    return dense(x, kernel, bias, dtype), (x, kernel)


def _dense_backward(dtype: str, saved: Any, grad: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel = saved
    x, rows = x.reshape(-1, x.shape[-1]), grad.reshape(-1, grad.shape[-1])
    if len(kernel.T) < _SHORT:  # a product is slow when its result has short rows, as a head's has
        kernel_grad = _settled(product(rows.T, x, dtype)).T
    else:
        kernel_grad = product(_settled(x.T), rows, dtype)
    return _settled(product(grad, kernel.T, dtype)), kernel_grad, _batch_sum(rows)


def _norm_forward(x: jax.Array, scale: jax.Array, bias: jax.Array) -> tuple[jax.Array, Any]:
    width = x.shape[-1]
    centred = x - (weighted_sum(x) / width)[..., None]
    factor = jax.lax.rsqrt(weighted_sum(centred**2) / width + _EPSILON)[..., None]
    normed = centred * factor
    return normed * scale + bias, (normed, factor, scale)


def layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
    return _norm_forward(x, scale, bias)[0]


def _norm_backward(saved: Any, grad: jax.Array) -> tuple[jax.Array, ...]:
    normed, factor, scale = saved
    along, share = grad * normed, scale / len(scale)
    shift, stretch = weighted_sum(grad, share)[..., None], weighted_sum(along, share)[..., None]
    return factor * (grad * scale - shift - normed * stretch), _batch_sum(along), _batch_sum(grad)


trained_dense = jax.custom_vjp(dense, nondiff_argnums=(3,))
trained_dense.defvjp(_dense_forward, _dense_backward)
trained_layer_norm = jax.custom_vjp(layer_norm)
trained_layer_norm.defvjp(_norm_forward, _norm_backward)
