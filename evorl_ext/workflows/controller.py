"""Plays a user's own controller, which is plain Python, in a simulator of either kind."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from evorl_ext.action_parts import flattened
from evorl_ext.buffers.hindsight import Hindsight
from evorl_ext.buffers.replay import pack
from evorl_ext.envs.simulator import Simulator
from evorl_ext.envs.with_history import for_training, history_of
from evorl_ext.envs.with_terms import limits_of
from evorl_ext.errors import InputError
from evorl_ext.spaces import action_dim, bounds, nearest_member, parts_of
from evorl_ext.trees import Tree, take
from evorl_ext.workflows.collector import Choice, Collector, Moment, Wave, step_keys
from evorl_ext.workflows.episodes import Played, added_up
from evorl_ext.workflows.trainer import Task

_ASKED_AGAIN = 20  # observations
_step_keys = jax.jit(step_keys, static_argnums=3)


@dataclass(frozen=True)
class Controller:
    name: str
    found: Callable[..., Any]  # a function of an observation, a class of such callables, or an instance of one
    simulator: Simulator

    def score(self, key: jax.Array, count: int, first: int) -> Played:
        """On the `first` of the `count` episodes that a policy would meet with that key."""
        waves = self._waves(self.simulator, key, count, first)
        return take(added_up(waves, (1, first), len(limits_of(self.simulator))), 0)

    def rows(self, key: jax.Array, count: int, task: Task, pixels: int, hindsight: Hindsight | None = None) -> Tree:
        """So many episodes, one after another, as a replay buffer holds them."""
        scaling, parts = task.scaling, []
        for wave in self._waves(for_training(self.simulator, task.history), key, count, count):
            moments = [moment._replace(outcome=moment.outcome._replace(extras=None))[1:5] for moment in wave.moments]
            running, *steps = jax.tree.map(lambda *by_time: np.concatenate(by_time).swapaxes(0, 1), *moments)
            parts.append(take(steps, running))
        obs, action, outcome = jax.tree.map(lambda *by_wave: np.concatenate(by_wave), *parts)
        action, low, high = (
            action.reshape(len(obs), -1),
            np.asarray(scaling.action_low),
            np.asarray(scaling.action_high),
        )
        if self.simulator.actions.counts:
            action = action - low
        else:
            action = np.clip((2 * action - low - high) / np.where(high > low, high - low, np.inf), -1, 1)
        if hindsight is not None:
            outcome = outcome._replace(terms=hindsight.unchanged(outcome))
        outcome = replace(task, weighing=None).to_agent(outcome)  # each member weighs the terms for itself
        is_sound = np.isfinite(outcome.reward)  # one broken step would spoil every member
        return take(jax.device_get(pack(scaling.to_agent(obs), action, outcome, pixels)), is_sound)

    def _waves(self, simulator: Simulator, key: jax.Array, count: int, first: int) -> Iterator[Wave]:
        keys = simulator.episode_keys(key, count)
        for start in range(0, first, simulator.most_at_once):
            numbers = np.arange(start, min(start + simulator.most_at_once, first), dtype=np.int32)
            envs = simulator.open_batch(np.asarray(keys.first)[numbers])
            yield Wave(
                (slice(1), slice(start, start + len(numbers))),
                self._moments(simulator, envs, numbers, keys.steps),
                envs,
            )

    def _moments(self, simulator: Simulator, envs: Any, episodes: np.ndarray, step_key: Any) -> Iterator[Moment]:
        controllers, seen, history = [self._new() for _ in episodes], [], history_of(simulator)

        def choose(carry: None, obs: np.ndarray, last: np.ndarray, time: np.int32) -> tuple[Choice, None]:
            obs = obs if history is None else history.without(obs, np)
            actions = np.zeros((1, len(episodes), *self.simulator.actions.shape), np.float32)
            for row in np.flatnonzero(envs.running):
                actions[0, row] = self._act(controllers[row], obs[0, row])
            seen.append((obs[0, row], actions[0, row]))
            return Choice(actions, keys=_step_keys(step_key, episodes, time, 1)), None

        yield from Collector(envs, (1, len(episodes)), None).steps(choose, self.simulator.max_steps)
        if controllers[0] is self.found:
            self._check_it_remembers_nothing(seen[:: len(seen) // _ASKED_AGAIN + 1])

    def _new(self) -> Callable[[Any], Any]:
        """For one episode. A copy of a function is the function itself."""
        try:
            made: Any = self.found() if isinstance(self.found, type) else copy.deepcopy(self.found)
            if callable(getattr(made, "reset", None)):
                made.reset()
        except Exception as error:  # it is the user's own code
            raise InputError(f"compare_with: cannot make {self.name} for an episode: {error!r}.") from error
        return made

    def _act(self, controller: Callable[[Any], Any], obs: np.ndarray) -> np.ndarray:
        simulator, actions = self.simulator, self.simulator.actions
        try:
            given = controller(simulator.obs_spec.nested(obs.copy()))
            action = np.asarray(flattened(parts_of(actions), given), np.float32)
        except Exception as error:
            raise InputError(
                f"compare_with: calling {self.name} with an observation ({simulator.obs_spec}) fails: {error!r}."
            ) from error
        if action.size != action_dim(actions) or not np.isfinite(action).all():
            raise InputError(
                f"compare_with: {self.name} must return {action_dim(actions)} finite number(s), and gave {action}."
            )
        member = nearest_member(actions, action.reshape(actions.shape))
        if actions.counts and (member.ravel() != action.ravel()).any():  # an amount saturates, as a valve does
            low, high = bounds(actions)
            raise InputError(f"compare_with: {self.name} gave {action}, and the options go from {low} to {high}.")
        return member

    def _check_it_remembers_nothing(self, seen: list[tuple[np.ndarray, np.ndarray]]) -> None:
        """Episodes run side by side, so they would share one function's memory, and its score would be wrong."""
        if any(not np.allclose(self._act(self.found, obs), action, 1e-5, 0) for obs, action in seen):
            raise InputError(
                f"compare_with: {self.name} answers the same observation in different ways, so it has a memory or "
                "draws random numbers. Write it as a class with __call__, and each episode gets an instance of its own."
            )
