"""An agent of your own, DDPG (Lillicrap et al. 2015) with one hidden layer, races beside SAC in another group."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import evorl_ext
from evorl_ext import agents

CRITIC = nn.Sequential([lambda *parts: jnp.concatenate(parts, axis=-1), nn.Dense(64), nn.relu, nn.Dense(1), jnp.ravel])


@dataclass(frozen=True)
class DDPG(agents.Agent):
    needs = agents.Needs("replay")

    class Hyperparams(agents.Hyperparams):
        discount: float = 0.98
        lr: float = 3e-3

    @property
    def actor(self) -> nn.Module:
        return nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(self.action_dim), jnp.tanh])

    def init(self, key: jax.Array, hyperparams: Any) -> Any:
        obs, action, keys = jnp.zeros(self.obs_dim), jnp.zeros(self.action_dim), jax.random.split(key)
        params = {"actor": self.actor.init(keys[0], obs), "critic": CRITIC.init(keys[1], obs, action)}
        return {"params": params, "target": params, "adam": optax.adam(hyperparams.lr).init(params)}

    def act(self, key: jax.Array, state: Any, obs: jax.Array) -> Any:
        return self.actor.apply(state["params"]["actor"], obs)

    def explore(self, key: jax.Array, state: Any, carry: Any, obs: jax.Array, hyperparams: Any) -> Any:
        action = self.act(key, state, obs)
        return jnp.clip(action + 0.2 * jax.random.normal(key, action.shape), -1, 1), carry

    def update(self, key: jax.Array, state: Any, batch: Any, hyperparams: Any) -> Any:
        def value(actor: Any, critic: Any, obs: jax.Array) -> Any:
            return CRITIC.apply(critic, obs, self.actor.apply(actor, obs))

        def loss(params: Any) -> jax.Array:
            ahead = hyperparams.discount * (1 - batch.terminated) * value(**state["target"], obs=batch.next_obs)
            error = CRITIC.apply(params["critic"], batch.obs, batch.action) - batch.reward - ahead
            return jnp.mean(error**2 - value(params["actor"], state["params"]["critic"], batch.obs))

        steps, adam = optax.adam(hyperparams.lr).update(jax.grad(loss)(state["params"]), state["adam"])
        params = optax.apply_updates(state["params"], steps)
        return {"params": params, "target": optax.incremental_update(params, state["target"], 0.02), "adam": adam}, {}


GROUPS = {"groups.sac.agent.name": "sac", "groups.ddpg.agent.name": DDPG}
if __name__ == "__main__":
    run = evorl_ext.train("auto", GROUPS | {"env": "gymnax:Pendulum-v1", "budget.updates": 20_000})
