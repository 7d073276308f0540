"""Sums, products, biases and LayerNorm, in the forms that a CPU is fastest at.

`product`, `add`, `stored`, `relu` and `layer_norm` have their gradients written out, so that they make few passes over
a batch. They have no forward-mode derivative.
"""

from typing import Any

import jax
import jax.numpy as jnp

from evorl_ext.backend.hardware import on_cpu

EPSILON = 1e-5
_FEW = 4  # inputs or outputs, up to which a general product wastes most of its time
_NARROW, _LONG = 64, 256  # inputs and rows, at which a transposed copy costs more than the faster routine gains


def weighted_sum(x: jax.Array, weights: jax.Array | None = None) -> jax.Array:
    """Over the last axis. A CPU does it several times faster as a product with a vector."""
    if not on_cpu():
        return jnp.sum(x if weights is None else x * weights, axis=-1)
    return jnp.matmul(x, jnp.ones(x.shape[-1], x.dtype) if weights is None else weights, precision="highest")


def scatter(probs: jax.Array, position: jax.Array) -> jax.Array:
    """Split each mass between the two whole numbers around its `position`. Both are (sample, atom).

    This is `spread` of `networks/heads.py` as a scatter, which is fastest on a CPU and not repeatable on a GPU.
    """
    atoms = probs.shape[1]
    # Keeping `below` under the top atom makes an exact hit an ordinary case.
    below = jnp.clip(position.astype(jnp.int32), 0, atoms - 2)
    upper = probs * (position - below)
    index = (below + atoms * jnp.arange(len(probs))[:, None]).ravel()

    def summed_at_index(mass: jax.Array) -> jax.Array:
        return jnp.zeros(probs.size, probs.dtype).at[index].add(mass.ravel(), mode="promise_in_bounds")

    return (summed_at_index(probs - upper) + jnp.pad(summed_at_index(upper)[:-1], (1, 0))).reshape(probs.shape)


def _batch_sum(rows: jax.Array) -> jax.Array:
    return jnp.ones(len(rows), rows.dtype) @ rows


def _product(a: jax.Array, b: jax.Array, dtype: str) -> jax.Array:
    """`a @ b` in float32, from factors rounded to `dtype`."""
    a, b = a.astype(dtype), b.astype(dtype)
    if dtype == "float32" and len(b) <= _FEW:
        return jnp.asarray(sum(a[..., i, None] * b[i] for i in range(len(b))))
    if dtype == "float32" and len(b.T) <= _FEW:
        return jnp.stack([a @ column for column in b.T], axis=-1)
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def _product_backward(dtype: str, saved: Any, grad: jax.Array) -> tuple[jax.Array, ...]:
    # The barriers keep XLA from folding a transpose into a product, which sends it to a slower routine.
    x, kernel = saved
    if len(kernel.T) <= _FEW:
        kernel_grad = jnp.stack([column @ x for column in grad.T], axis=-1)
    elif _FEW < len(kernel) <= _NARROW and len(x) >= _LONG:
        kernel_grad = _product(x.T, grad, dtype)
    else:
        kernel_grad = _product(jax.lax.optimization_barrier(x.T), grad, dtype)
    x_grad = _product(grad, kernel.T, dtype)
    return x_grad if len(kernel.T) <= _FEW else jax.lax.optimization_barrier(x_grad), kernel_grad


def _stored(x: jax.Array) -> jax.Array:
    """`x` where it is finite, and NaN elsewhere. XLA repeats a cheap operation for each reader, but not a division.

    Repeated inside a transpose, it would not be vectorised.
    """
    return x / (x * 0 + 1)


def _norm_forward(x: jax.Array, offset: jax.Array, scale: jax.Array, bias: jax.Array) -> tuple[jax.Array, Any]:
    """Of `x + offset`, which is never stored."""
    width = x.shape[-1]
    centred = x - (weighted_sum(x) / width)[..., None] + (offset - weighted_sum(offset) / width)
    factor = jax.lax.rsqrt(weighted_sum(centred**2) / width + EPSILON)[..., None]
    normed = centred * factor
    return normed * scale + bias, (normed, factor, scale)


def _norm_backward(saved: Any, grad: jax.Array) -> tuple[jax.Array, ...]:
    normed, factor, scale = saved
    along, share = grad * normed, scale / len(scale)
    shift, stretch = weighted_sum(grad, share)[..., None], weighted_sum(along, share)[..., None]
    x_grad = factor * (grad * scale - shift - normed * stretch)
    return x_grad, _batch_sum(x_grad), _batch_sum(along), _batch_sum(grad)


def _relu_forward(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    output = _stored(jnp.maximum(x, 0))
    return output, output


stored = jax.custom_vjp(lambda x: x)
stored.defvjp(lambda x: (_stored(x), None), lambda _, grad: (grad,))
# The sign is a mask: with a select there, XLA does not vectorise the loop.
relu = jax.custom_vjp(lambda x: jnp.maximum(x, 0))
relu.defvjp(_relu_forward, lambda output, grad: (grad * jnp.sign(output),))
product = jax.custom_vjp(_product, nondiff_argnums=(2,))
product.defvjp(lambda x, kernel, dtype: (_product(x, kernel, dtype), (x, kernel)), _product_backward)
add = jax.custom_vjp(lambda x, bias: x + bias)
add.defvjp(lambda x, bias: (x + bias, None), lambda _, grad: (grad, _batch_sum(grad)))
layer_norm = jax.custom_vjp(lambda x, offset, scale, bias: _norm_forward(x, offset, scale, bias)[0])
layer_norm.defvjp(_norm_forward, _norm_backward)
