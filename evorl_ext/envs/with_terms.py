"""A simulator of either kind whose reward is the user's objective, and whose steps also give the terms and costs.

Where those read the last action, members train in a twin whose observations hold it. Their policies carry it instead.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext import plugins
from evorl_ext.envs.base import Env, EnvState
from evorl_ext.envs.host import HostEnv
from evorl_ext.envs.simulator import Envs, EpisodeKeys, Outcome, Simulator
from evorl_ext.envs.step_formulas import Transition, names_in
from evorl_ext.envs.terms import NOT_FINITE, Terms, Wanted
from evorl_ext.envs.wrappers import Wrapper
from evorl_ext.errors import SimulatorError
from evorl_ext.networks.policy import LastAction
from evorl_ext.spaces import ObsSpec, bounds, nearest_member
from evorl_ext.trees import Tree, take

_LOOKED_AT = 2000  # steps at most, for the keys of `info`
_AS_INNER = ("actions", "max_steps", "backend", "mask_name", "obs_keys", "privileged", "gymnasium_spec")


def with_terms(simulator: Simulator, wanted: Wanted) -> Simulator:
    """Raises `InputError` for a formula that does not fit the simulator."""
    terms = Terms.of(wanted, simulator.obs_spec, simulator.actions, _info_keys(simulator, wanted))
    if not isinstance(simulator, Env):
        return _OnTheHost(simulator, terms, False)
    compiled = _Compiled(simulator, terms, False)
    if any(text.startswith(plugins.PREFIX) for text in wanted.texts.values()):
        _outcome_shapes(compiled)  # a function may not be traceable
    return compiled


def terms_of(simulator: Simulator | None) -> Terms | None:
    return simulator.terms if isinstance(simulator, _WithTerms) else None


def limits_of(simulator: Simulator | None) -> Mapping[str, float]:
    """The most that an episode may have of each cost, in the order of an outcome's `costs`."""
    return simulator.terms.limits if isinstance(simulator, _WithTerms) else {}


def last_action_of(simulator: Simulator | None) -> LastAction | None:
    """What a policy must add to this simulator's observations, to see what it saw in training."""
    return simulator.last_action if isinstance(simulator, _WithTerms) and simulator.terms.reads_last_action else None


def for_training(simulator: Any) -> Any:
    return simulator if last_action_of(simulator) is None else type(simulator)(simulator.inner, simulator.terms, True)


def _outcome_shapes(env: Env) -> Outcome:
    key = jax.random.key(0)
    return jax.eval_shape(lambda: env.step(key, env.reset(key), jnp.zeros(env.actions.shape))[1])


def _info_keys(simulator: Simulator, wanted: Wanted) -> list[str]:
    """On the host a key may come late, as at an episode's end. So it plays until it has seen those that are named."""
    if isinstance(simulator, Env):
        return list(_outcome_shapes(simulator).extras or ())
    names = {name for text in wanted.texts.values() for name in names_in(text)}
    needed, seen = {name.removeprefix("info.") for name in names if name.startswith("info.")}, set[str]()
    has_functions = any(text.startswith(plugins.PREFIX) for text in wanted.texts.values())
    envs, random = simulator.open_batch(np.zeros(1, np.int32), restarts=True), np.random.default_rng(0)
    for _ in range(min(2 * simulator.max_steps, _LOOKED_AT)):
        obs, action = envs.obs[0], random.uniform(*bounds(simulator.actions))
        if isinstance(simulator, HostEnv):
            action = simulator.legal_or(action, obs)
        outcome = envs.step(None, action[None])
        seen |= {key for key in outcome.extras or () if isinstance(key, str)}
        if needed <= seen and (outcome.done[0] or not has_functions):
            break
    return sorted(seen)


class _WithTerms:
    actions: Any

    def __init__(self, inner: Any, terms: Terms, shows_last_action: bool) -> None:
        vars(self).update({name: getattr(inner, name) for name in _AS_INNER})
        self.inner, self.terms, self._shows_last_action = inner, terms, shows_last_action
        self.last_action = LastAction.of(inner.obs_spec, inner.actions)
        self.obs_dim = self._spec().size

    def _spec(self) -> ObsSpec:
        spec = self.inner.obs_spec
        return spec.with_last_action(len(self.last_action.first_action)) if self._shows_last_action else spec

    def shown(self, obs: Any, last_action: Any, xp: Any) -> Any:
        return self.last_action.joined(obs, last_action, xp) if self._shows_last_action else obs

    def judged(self, obs: Any, action: Any, last_action: Any, outcome: Outcome, xp: Any) -> Outcome:
        """All have a row for each environment. A step that broke the simulator keeps its NaN."""
        steps = Transition(obs, action, last_action, outcome.reward, outcome.next_obs, outcome.terminated, {})
        objective, terms, costs = self.terms(steps._replace(info=outcome.extras or {}), xp)
        is_sound = xp.isfinite(outcome.reward)
        return outcome._replace(
            next_obs=self.shown(outcome.next_obs, action, xp),
            reward=xp.where(is_sound, objective, np.nan),
            terms=xp.where(is_sound[:, None], terms, np.nan),
            costs=costs,
        )


class _Compiled(_WithTerms, Wrapper):
    """Its state is the inner simulator's, and the last action."""

    def __init__(self, inner: Env, terms: Terms, shows_last_action: bool) -> None:
        Wrapper.__init__(self, inner)
        _WithTerms.__init__(self, inner, terms, shows_last_action)
        self.obs_spec = self._spec()

    def reset(self, key: jax.Array) -> EnvState:
        state, first = self.inner.reset(key), jnp.array(self.last_action.first_action, jnp.float32)
        return EnvState((state.simulator, first), self.shown(state.obs, first, jnp), state.time)

    def step(self, key: jax.Array, state: EnvState, action: jax.Array) -> tuple[EnvState, Outcome]:
        simulator, last_action = state.simulator
        obs = self.last_action.without(state.obs, jnp) if self._shows_last_action else state.obs
        after, outcome = self.inner.step(key, EnvState(simulator, obs, state.time), action)
        taken = nearest_member(self.actions, jnp.reshape(action, self.actions.shape), jnp).ravel().astype(jnp.float32)
        outcome = take(self.judged(*take((obs, taken, last_action, outcome), None), jnp), 0)
        return EnvState((after.simulator, taken), outcome.next_obs, after.time), outcome

    def sketch(self, simulator: Tree) -> np.ndarray | None:
        return self.inner.sketch(simulator[0])


class _OnTheHost(_WithTerms, Simulator):
    is_compiled = False
    most_at_once = 32

    @property
    def obs_spec(self) -> ObsSpec:
        return self._spec()

    @property
    def is_trained_in(self) -> bool:  # type: ignore[override]
        return self.inner.is_trained_in

    @property
    def measured_step_seconds(self) -> float:  # type: ignore[override]
        return self.inner.measured_step_seconds

    def open_batch(self, first: np.ndarray, restarts: bool = False, name: str = "episodes") -> Envs:
        return _EnvsWithTerms(self, self.inner.open_batch(first, restarts, name), len(first))

    def episode_keys(self, key: Any, count: int) -> EpisodeKeys:
        return self.inner.episode_keys(key, count)


class _EnvsWithTerms(Envs):
    def __init__(self, simulator: _OnTheHost, inner: Envs, count: int) -> None:
        self._simulator, self._inner = simulator, inner
        self._first_action = np.array(simulator.last_action.first_action, np.float32)
        self._last_action = np.tile(self._first_action, (count, 1))

    @property
    def obs(self) -> np.ndarray:  # type: ignore[override]
        return self._simulator.shown(self._inner.obs, self._last_action, np)

    @property
    def running(self) -> np.ndarray:
        return self._inner.running

    @running.setter
    def running(self, flags: np.ndarray) -> None:
        self._inner.running = flags

    def step(self, keys: Any, actions: np.ndarray) -> Outcome:
        simulator, running, obs = self._simulator, self.running, self._inner.obs
        plain = self._inner.step(keys, actions)
        taken = nearest_member(simulator.actions, actions.reshape(len(obs), *simulator.actions.shape))
        taken = taken.reshape(len(obs), -1).astype(np.float32)
        outcome = simulator.judged(obs, taken, self._last_action, plain, np)
        sound = running & np.isfinite(plain.reward) & np.isfinite(plain.next_obs).all(axis=1)
        if key := simulator.terms.first_not_finite(outcome.reward[sound], outcome.terms[sound]):
            raise SimulatorError(f"{key} {NOT_FINITE}")
        taken = np.where(plain.done[:, None], self._first_action, taken)
        self._last_action = np.where(running[:, None], taken, self._last_action)
        return outcome

    def sketch(self) -> np.ndarray | None:
        return self._inner.sketch()
