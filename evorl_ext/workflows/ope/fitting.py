"""Supervised learning on rows of a dataset, such as the logging controller's clone."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp

from evorl_ext.agents.bc import actor_loss
from evorl_ext.agents.optim import Learner, Optimizer, Step, half_cosine
from evorl_ext.buffers.batch import Batch
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.networks.network import Variables, WithStats
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import FeedForward, Policy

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


def clone(key: jax.Array, like: Policy, table: OfflineBuffer, rows: jax.Array, units: Scaling) -> Policy:
    """Its actor is `like`'s, which must be a network. It standardises by `units`, whatever the run does."""
    params = _fit(like.actor, max(updates_for(table.size), 1024), key, table, rows, units)
    return replace(like, params=jax.device_get(params), scaling=like.scaling.then(units.obs_mean, units.obs_std))


@partial(jax.jit, static_argnums=(0, 1))
def _fit(
    actor: FeedForward, updates: int, key: jax.Array, table: OfflineBuffer, rows: jax.Array, units: Scaling
) -> Variables:
    def loss(variables: Variables, key: jax.Array, batch: Batch) -> WithStats:
        outputs, statistics = actor.network.train(variables, key, units.to_agent(batch.obs))
        return actor_loss(outputs, batch, actor.softmaxes, actor.squash), statistics

    init_key, key = jax.random.split(key)
    return fitted(key, loss, actor.network.init(init_key), table, rows, updates, lr=2e-3)
