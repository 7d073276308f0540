"""A task and an agent whose learning curves are known, and which compile at once."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext import Box, Env
from evorl_ext.agents import Agent, Hyperparams, Needs, hyperparam


class Follow(Env):
    """Pays -(action - observation)^2 for 4 steps. So random actions earn -8/3, and the best constant, 0, earns -4/3."""

    actions = Box(np.float32([-1]), np.float32([1]))
    max_steps = 4

    def start(self, key):
        target = jax.random.uniform(key, (1,), minval=-1, maxval=1)
        return target, target

    def advance(self, key, target, action):
        return *self.start(key), -jnp.sum((action - target) ** 2), False


@dataclass(frozen=True)
class Climber(Agent):
    """Plays its skill times the observation. From update `wakes` until `forgets`, that nears `peak` at `rate`."""

    needs = Needs("replay")

    class Hyperparams(Hyperparams):
        peak: float = 1.0
        rate: float = 0.2
        wakes: int = 0
        forgets: int = 10**6
        breaks: int = 10**6
        length: int | None = hyperparam(None, "Unread.", run_length=True)

    def init(self, key, hyperparams):
        return {"step": jnp.int32(0), "skill": jnp.float32(0)}

    def update(self, key, state, batch, hyperparams):
        skill = state["skill"] + hyperparams.rate * (hyperparams.peak - state["skill"])
        awake = (state["step"] >= hyperparams.wakes) & (state["step"] < hyperparams.forgets)
        skill = jnp.where(state["step"] >= hyperparams.breaks, jnp.nan, awake * skill)
        return {"step": state["step"] + 1, "skill": skill}, {"noise": jax.random.uniform(key)}

    def act(self, key, state, obs):
        return state["skill"] * obs

    def explore(self, key, state, carry, obs, hyperparams):
        return self.act(key, state, obs), carry


def on_the_host(key, policy):
    return float(np.asarray(policy(np.ones(1), policy.reset(key))[0])[0])


PEAKS = [0.85, 0.3, 0.5, 1.0, 0.4, 0.2, 0.7, 0.1]
PLAIN = {"env": "python:racers.Follow", "agent.name": "python:racers.Climber", "agent.batch_size": 2}
PLAIN |= {"online": {"num_envs": 2, "random_steps": 3, "buffer_size": 500}, "population.devices": 2}
PLAIN |= {"pbt.updates_per_round": 10, "fitness": {"episodes": 64, "test_episodes": 200}}
RACE = PLAIN | {"race.survivors": 1, "budget.updates": 800, "pbt.winner": "playoff"}
RACE |= {"pbt.space.peak": {"low": 0, "high": 1}, "pbt.starts": [{"peak": peak} for peak in PEAKS]}
