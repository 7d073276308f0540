"""The logging controller's clone, in the form of a run's own policies."""

from dataclasses import replace
from functools import partial

import jax

from evorl_ext.agents.bc import actor_loss
from evorl_ext.buffers.batch import Batch
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.networks.network import Variables, WithStats
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import FeedForward, Policy
from evorl_ext.workflows.ope.fitting import fitted, updates_for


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
