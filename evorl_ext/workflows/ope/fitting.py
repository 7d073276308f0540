"""Supervised learning on rows of a dataset."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from evorl_ext.agents.optim import Learner, Optimizer, Step, half_cosine
from evorl_ext.buffers.batch import Batch
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.networks.network import Variables, WithStats

BATCH = 256
Loss = Callable[[Variables, jax.Array, Batch], WithStats]


def updates_for(rows: int) -> int:
    """About 60 passes, as a power of two so that like datasets share a program."""
    return min(2 ** max(60 * rows // BATCH, 128).bit_length() // 2, 4096)


def fitted(
    key: jax.Array, loss: Loss, first: Variables, table: OfflineBuffer, rows: jax.Array, updates: int, lr: float = 4e-3
) -> Variables:
    """The variables `first` after `updates` steps of Adam, at a falling rate, on batches drawn from `rows`."""
    optimizer = Optimizer()
    order_key, key = jax.random.split(key)

    def update(learner: Learner, inputs: tuple[jax.Array, jax.Array]) -> tuple[Learner, None]:
        count, index = inputs
        batch, loss_key = table.at(index), jax.random.fold_in(key, count)
        step = Step(lr * half_cosine(count, updates), max_norm=10.0)
        return optimizer.minimize(lambda variables: loss(variables, loss_key, batch), learner, step)[0], None

    order = rows[jax.random.randint(order_key, (updates, BATCH), 0, len(rows))]
    return jax.lax.scan(update, optimizer.init(first), (jnp.arange(updates), order))[0].variables
