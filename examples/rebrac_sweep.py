"""8 learning rates x 4 seeds of ReBRAC as one program: python rebrac_sweep.py [UPDATES [DATASET]]"""

import sys
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from evorl_ext import OfflineBuffer, Scaling, collect, load_dataset, make_env, run_episodes
from evorl_ext.agents import ReBRAC

updates, env = int(sys.argv[1]) if sys.argv[1:] else 5000, make_env("gymnax:Pendulum-v1")
dataset = load_dataset(sys.argv[2]) if sys.argv[2:] else collect(env, jax.random.key(0), episodes=200)
scaling = Scaling.of(env, obs=dataset.obs)
actor = nn.Sequential([nn.Dense(64), nn.gelu, nn.Dense(64), nn.gelu, nn.Dense(1)])
agent = ReBRAC(obs_dim=3, action_dim=1, actor=actor, optimizer=optax.adamw, hidden_sizes=(64, 64))


def train(key: jax.Array, lr: float, buffer: OfflineBuffer) -> tuple:
    hyperparams = ReBRAC.Hyperparams(actor_lr=lr, critic_lr=lr, tau=0.05)

    def update(state: Any, keys: jax.Array) -> tuple:
        return agent.update(keys[0], state, buffer.sample(keys[1], 128), hyperparams)

    init_key, key = jax.random.split(key)
    state, _ = jax.lax.scan(update, agent.init(init_key, hyperparams), jax.random.split(key, (updates, 2)))
    policy = agent.policy(state, scaling)
    return policy, run_episodes(env, policy, jax.random.key(1), 100).returns.mean()


rates, seeds = jnp.geomspace(1e-4, 1e-2, 8), jax.random.split(jax.random.key(2), 4)
sweep = jax.jit(jax.vmap(jax.vmap(train, (0, None, None)), (None, 0, None)))
policies, scores = sweep(seeds, rates, OfflineBuffer.of(dataset, scaling, reward_scale=0.1))
rate, seed = jnp.unravel_index(jnp.nanargmax(scores), scores.shape)
best = jax.tree.map(lambda leaf: leaf[rate, seed], policies)
score = run_episodes(env, best, jax.random.key(3), 1000).returns.mean()
print(f"{scores.round()}\nThe best, at a rate of {rates[rate]:.1e}, scores {score:.0f} on fresh episodes.")
