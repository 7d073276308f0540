"""The projection of `networks/heads.py` as a scatter, which is fastest on a CPU and not repeatable on a GPU."""

import jax
import jax.numpy as jnp


def scatter(probs: jax.Array, position: jax.Array) -> jax.Array:
    """Split each mass between the two whole numbers around its `position`. Both are (sample, atom)."""
    atoms = probs.shape[1]
    # Keeping `below` under the top atom makes an exact hit an ordinary case.
    below = jnp.clip(position.astype(jnp.int32), 0, atoms - 2)
    upper = probs * (position - below)
    index = (below + atoms * jnp.arange(len(probs))[:, None]).ravel()

    def gather(mass: jax.Array) -> jax.Array:
        return jnp.zeros(probs.size, probs.dtype).at[index].add(mass.ravel(), mode="promise_in_bounds")

    return (gather(probs - upper) + jnp.pad(gather(upper)[:-1], (1, 0))).reshape(probs.shape)
