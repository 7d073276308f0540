"""Products, biases and LayerNorm, with gradients written out so that they make few passes over a batch.

The `trained_` forms have those gradients, and so no forward mode. Several take another shape on a CPU, for speed alone.
"""

from typing import Any

import jax
import jax.numpy as jnp

_EPSILON = 1e-5
_FEW = 4  # inputs or outputs, up to which a general product wastes most of its time


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def weighted_sum(x: jax.Array, weights: jax.Array | None = None) -> jax.Array:
    """Over the last axis. A CPU does it several times faster as a product with a vector."""
    if not _on_cpu():
        return jnp.sum(x if weights is None else x * weights, axis=-1)
    return jnp.matmul(x, jnp.ones(x.shape[-1], x.dtype) if weights is None else weights, precision="highest")


def _batch_sum(x: jax.Array) -> jax.Array:
    rows = x.reshape(-1, x.shape[-1])
    return jnp.ones(len(rows), x.dtype) @ rows if _on_cpu() else rows.sum(axis=0)


def _settled(x: jax.Array) -> jax.Array:
    """Keeps XLA from folding a transpose into a product, which sends it to a slower routine."""
    return jax.lax.optimization_barrier(x) if _on_cpu() else x


def _product(a: jax.Array, b: jax.Array, dtype: str) -> jax.Array:
    """`a @ b` in float32, from factors rounded to `dtype`."""
    a, b = a.astype(dtype), b.astype(dtype)
    if _on_cpu() and dtype == "float32" and len(b) <= _FEW:
        return jnp.asarray(sum(a[..., i, None] * b[i] for i in range(len(b))))
    if _on_cpu() and dtype == "float32" and len(b.T) <= _FEW:
        return jnp.stack([a @ column for column in b.T], axis=-1)
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def _product_backward(dtype: str, saved: Any, grad: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel = saved
    x, rows = x.reshape(-1, x.shape[-1]), grad.reshape(-1, grad.shape[-1])
    if _on_cpu() and len(kernel.T) <= _FEW:
        kernel_grad = jnp.stack([column @ x for column in rows.T], axis=-1)
    else:
        kernel_grad = _product(_settled(x.T), rows, dtype)
    return _settled(_product(grad, kernel.T, dtype)), kernel_grad


def _norm_forward(x: jax.Array, offset: jax.Array, scale: jax.Array, bias: jax.Array) -> tuple[jax.Array, Any]:
    width = x.shape[-1]
    centred = x - (weighted_sum(x) / width)[..., None] + (offset - weighted_sum(offset) / width)
    factor = jax.lax.rsqrt(weighted_sum(centred**2) / width + _EPSILON)[..., None]
    normed = centred * factor
    return normed * scale + bias, (normed, factor, scale)


def layer_norm(x: jax.Array, offset: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
    """Of `x + offset`, which is never stored."""
    return _norm_forward(x, offset, scale, bias)[0]


def _norm_backward(saved: Any, grad: jax.Array) -> tuple[jax.Array, ...]:
    normed, factor, scale = saved
    along, share = grad * normed, scale / len(scale)
    shift, stretch = weighted_sum(grad, share)[..., None], weighted_sum(along, share)[..., None]
    x_grad = factor * (grad * scale - shift - normed * stretch)
    return x_grad, _batch_sum(x_grad), _batch_sum(along), _batch_sum(grad)


trained_product = jax.custom_vjp(_product, nondiff_argnums=(2,))
trained_product.defvjp(lambda x, kernel, dtype: (_product(x, kernel, dtype), (x, kernel)), _product_backward)
trained_add = jax.custom_vjp(lambda x, bias: x + bias)
trained_add.defvjp(lambda x, bias: (x + bias, None), lambda _, grad: (grad, _batch_sum(grad)))
trained_layer_norm = jax.custom_vjp(layer_norm)
trained_layer_norm.defvjp(_norm_forward, _norm_backward)
