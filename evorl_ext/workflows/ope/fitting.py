"""Supervised learning on rows of a dataset."""

from collections.abc import Callable

import jax

from evorl_ext.agents.optim import Learner, Optimizer, Step, half_cosine
from evorl_ext.buffers.batch import Batch
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.networks.network import Variables

BATCH = 256
Loss = Callable[[Variables, jax.Array, Batch], tuple[jax.Array, Variables]]


def updates_for(rows: int) -> int:
    """About 60 passes, as a power of two so that like datasets share a program."""
    return min(2 ** max(60 * rows // BATCH, 128).bit_length() // 2, 4096)


def fitted(
    key: jax.Array, loss: Loss, first: Variables, table: OfflineBuffer, rows: jax.Array, updates: int, lr: float = 4e-3
) -> Variables:
    optimizer, (order_key, key) = Optimizer(), jax.random.split(key)

    def update(learner: Learner, turn: tuple[jax.Array, jax.Array]) -> tuple[Learner, None]:
        step, index = turn
        batch, own = table.at(index), jax.random.fold_in(key, step)
        size = Step(lr * half_cosine(step, updates), 10.0)
        return optimizer.minimize(lambda variables: loss(variables, own, batch), learner, size)[0], None

    order = rows[jax.random.randint(order_key, (updates, BATCH), 0, len(rows))]
    return jax.lax.scan(update, optimizer.init(first), (jax.numpy.arange(updates), order))[0].variables
