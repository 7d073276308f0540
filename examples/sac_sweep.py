"""8 learning rates x 4 seeds of SAC as one program: python sac_sweep.py [STEPS]"""

import sys

import flax.linen as nn
import jax
import optax

from evorl_ext import ReplayBuffer, Scaling, agents, make_env, run_episodes

steps, env = int(sys.argv[1]) if sys.argv[1:] else 3000, make_env("gymnax:Pendulum-v1")
actor = nn.Sequential([nn.Dense(64), nn.gelu, nn.Dense(64), nn.gelu, nn.Dense(2)])  # a mean and a raw log std
agent, scaling = agents.SAC(3, 1, actor=actor, optimizer=optax.adamw, hidden_sizes=(64, 64)), Scaling.of(env)


def train(key: jax.Array, lr: float) -> tuple:
    hyperparams, keys = agents.SAC.Hyperparams(peak_lr=lr, decay_steps=steps, tau=0.1), jax.random.split(key, 6)

    def step(loop: tuple, keys: jax.Array) -> tuple:
        state, carry, envs, buffer = loop
        action, carry = agent.explore(keys[0], state, carry, envs.obs, hyperparams)
        after, outcome = jax.vmap(env.step_and_reset)(keys[3:], envs, scaling.to_env(action))
        state, carry = agent.observe(state, carry, outcome.reward, outcome.done, hyperparams)
        buffer = buffer.add(envs.obs, action, outcome)
        batch = buffer.sample(keys[1], 128, n_step=3, discount=hyperparams.discount)
        return (agent.update(keys[2], state, batch, hyperparams)[0], carry, after, buffer), None

    envs, buffer = jax.vmap(env.reset)(keys[2:]), ReplayBuffer.empty(4 * steps, num_envs=4, obs_dim=3, action_dim=1)
    first = agent.init(keys[0], hyperparams), agent.init_carry(4), envs, buffer
    policy = agent.policy(jax.lax.scan(step, first, jax.random.split(keys[1], (steps, 7)))[0][0], scaling)
    return policy, run_episodes(env, policy, jax.random.key(1), 100).returns.mean()


rates, seeds = jax.numpy.geomspace(1e-4, 1e-2, 8), jax.random.split(jax.random.key(2), 4)
policies, scores = jax.jit(jax.vmap(jax.vmap(train, (0, None)), (None, 0)))(seeds, rates)
rate, seed = divmod(int(jax.numpy.nanargmax(scores)), 4)
score = run_episodes(env, jax.tree.map(lambda leaf: leaf[rate, seed], policies), jax.random.key(3), 1000).returns.mean()
print(f"{scores.round()}\nThe best, at a rate of {rates[rate]:.1e}, scores {score:.0f} on fresh episodes.")
