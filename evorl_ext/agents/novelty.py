"""A reward for reaching states unlike those seen (Liu and Abbeel 2021, arXiv 2103.04551)."""

import jax
import jax.numpy as jnp

_MOST = 4.0  # so that one outlier does not outweigh a batch


def novelty(reached: jax.Array) -> jax.Array:
    """Each row's distance from the nearest other, as a share of the mean one, and centred.

    A batch is a sample of all that has been seen, so nothing need be counted or stored.
    A mean of 0 gives no reason to end an episode, nor to draw it out.
    """
    rows = (reached - reached.mean(axis=0)) / (reached.std(axis=0) + 1e-3)
    sizes = jnp.sum(rows**2, axis=1)
    squares = sizes[:, None] + sizes - 2 * jnp.matmul(rows, rows.T, precision="highest")
    nearest = jnp.where(jnp.eye(len(rows), dtype=bool), squares.max(), squares).min(axis=1)
    distance = jnp.log1p(jnp.sqrt(jnp.maximum(nearest, 0)))
    share = jnp.minimum(distance / (distance.mean() + 1e-6), _MOST)
    return share - share.mean()
