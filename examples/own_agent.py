"""An agent of your own: behaviour cloning that favours well-rewarded steps. PBT tunes how strongly."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

import evorl_ext
from evorl_ext import agents


@dataclass(frozen=True)
class Cloner(agents.Agent):
    needs = agents.Needs("dataset")
    width: int = 32  # a setting, as it changes a shape: agent.width

    class Hyperparams(agents.Hyperparams):  # these can be searched
        lr: float = 0.1
        greed: float = 1.0

    def init(self, key: jax.Array, hyperparams: Any) -> Any:
        hidden = jax.random.normal(key, (self.obs_dim, self.width)) / self.obs_dim**0.5
        return {"hidden": hidden, "out": jnp.zeros((self.width, self.action_dim))}

    def act(self, key: jax.Array, state: Any, obs: jax.Array) -> jax.Array:
        return jnp.tanh(jnp.tanh(obs @ state["hidden"]) @ state["out"])

    def update(self, key: jax.Array, state: Any, batch: Any, hyperparams: Any) -> tuple[Any, dict[str, jax.Array]]:
        def loss(state: Any) -> jax.Array:
            weights = jax.nn.softmax(hyperparams.greed * batch.reward)
            return weights @ jnp.sum((self.act(key, state, batch.obs) - batch.action) ** 2, axis=-1)

        value, grads = jax.value_and_grad(loss)(state)
        return jax.tree.map(lambda w, g: w - hyperparams.lr * g, state, grads), {"loss": value}


CONFIG = {
    "env": "gymnax:Pendulum-v1",
    "data": {"collect_episodes": 20},
    "agent": {"name": Cloner, "batch_size": 64},
    "pbt": {
        "rounds": 4,
        "updates_per_round": 50,
        "space": {"lr": {"low": 1e-3, "high": 1, "scale": "log"}, "greed": {"low": 0, "high": 5}},
    },
}

if __name__ == "__main__":
    run = evorl_ext.train(CONFIG)
    run = evorl_ext.resume(run.path, ["pbt.rounds=6"])
    policy = evorl_ext.load_policy(run.path)
    print(policy(jnp.array([1.0, 0.0, 0.0]), policy.reset(jax.random.key(0)))[0])
