"""The twin of a simulator that members train in, whose observations also hold the last few steps.

Their policies keep those steps in a carry instead, so they are scored and deployed in the simulator as it is.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.envs.around import Around, AroundCompiled, AroundEnvs, AroundHost
from evorl_ext.envs.base import EnvState
from evorl_ext.envs.simulator import Envs, Outcome, Simulator
from evorl_ext.networks.history import Past, Recent


def for_training(simulator: Any, history: Past | Recent | None) -> Any:
    if not isinstance(history, Recent):
        return simulator
    return _Compiled(simulator, history) if simulator.is_compiled else _OnTheHost(simulator, history)


def history_of(simulator: Simulator) -> Recent | None:
    """What its observations hold, beside the task's own."""
    return simulator.history if isinstance(simulator, _WithHistory) else None


class _WithHistory(Around):
    def __init__(self, inner: Simulator, history: Recent) -> None:
        Around.__init__(self, inner, inner.obs_spec.with_past(history.size))
        self.history = history


class _Compiled(_WithHistory, AroundCompiled):
    def reset(self, key: jax.Array) -> EnvState:
        state = self.inner.reset(key)
        frames = self.history.first_frames(state.obs, jnp)
        return EnvState((state.simulator, frames), self.history.joined(state.obs, frames, jnp), state.time)

    def step(self, key: jax.Array, state: EnvState, action: jax.Array) -> tuple[EnvState, Outcome]:
        (simulator, frames), obs = state.simulator, self.history.without(state.obs, jnp)
        after, outcome = self.inner.step(key, EnvState(simulator, obs, state.time), action)
        frames = self.history.next_frames(frames, obs, self.taken(action), jnp)
        shown = self.history.joined(outcome.next_obs, frames, jnp)
        return EnvState((after.simulator, frames), shown, after.time), outcome._replace(next_obs=shown)


class _OnTheHost(_WithHistory, AroundHost):
    def open_batch(self, first: np.ndarray, restarts: bool = False, name: str = "episodes") -> Envs:
        return _EnvsWithHistory(self, self.inner.open_batch(first, restarts, name))


class _EnvsWithHistory(AroundEnvs):
    def __init__(self, simulator: _OnTheHost, inner: Envs) -> None:
        self._simulator, self._history, self.inner = simulator, simulator.history, inner
        count = len(inner.running)
        self._frames, self._has_begun = np.zeros((count, self._history.size), np.float32), np.zeros(count, bool)

    @property
    def obs(self) -> np.ndarray:  # type: ignore[override]
        obs = self.inner.obs
        return self._history.joined(obs, self._frames_at(obs), np)

    def step(self, keys: Any, actions: np.ndarray) -> Outcome:
        running, obs = self.running, self.inner.obs
        outcome = self.inner.step(keys, actions)
        frames = self._history.next_frames(self._frames_at(obs), obs, self._simulator.taken(actions), np)
        self._frames = np.where(running[:, None], frames, self._frames)
        self._has_begun = np.where(running, ~outcome.done, self._has_begun)
        return outcome._replace(next_obs=self._history.joined(outcome.next_obs, frames, np))

    def _frames_at(self, obs: np.ndarray) -> np.ndarray:
        return np.where(self._has_begun[:, None], self._frames, self._history.first_frames(obs, np))
