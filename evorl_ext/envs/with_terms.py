"""A simulator of either kind whose reward is the user's objective, and whose steps also give the terms and costs."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext import plugins
from evorl_ext.envs.around import Around, AroundCompiled, AroundEnvs, AroundHost
from evorl_ext.envs.base import Env, EnvState
from evorl_ext.envs.host import HostEnv
from evorl_ext.envs.simulator import Envs, Outcome, Simulator
from evorl_ext.envs.step_formulas import Transition, names_in
from evorl_ext.envs.terms import NOT_FINITE, Terms, Wanted
from evorl_ext.errors import SimulatorError
from evorl_ext.spaces import bounds, middle_action
from evorl_ext.trees import take

_LOOKED_AT = 2000  # steps at most, for the keys of `info`


def with_terms(simulator: Simulator, wanted: Wanted) -> Simulator:
    """Raises `InputError` for a formula that does not fit the simulator."""
    terms = Terms.of(wanted, simulator.obs_spec, simulator.actions, _info_keys(simulator, wanted))
    if not isinstance(simulator, Env):
        return _OnTheHost(simulator, terms)
    compiled = _Compiled(simulator, terms)
    if any(text.startswith(plugins.PREFIX) for text in wanted.texts.values()):
        _outcome_shapes(compiled)  # a function may not be traceable
    return compiled


def terms_of(simulator: Simulator | None) -> Terms | None:
    if isinstance(simulator, _WithTerms):
        return simulator.terms
    return terms_of(simulator.inner) if isinstance(simulator, Around) else None


def limits_of(simulator: Simulator | None) -> Mapping[str, float]:
    """The most that an episode may have of each cost, in the order of an outcome's `costs`."""
    return terms.limits if (terms := terms_of(simulator)) else {}


def reads_last_action(simulator: Simulator | None) -> bool:
    return (terms := terms_of(simulator)) is not None and terms.reads_last_action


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


class _WithTerms(Around):
    def __init__(self, inner: Any, terms: Terms) -> None:
        Around.__init__(self, inner, inner.obs_spec)
        self.terms, self.first_action = terms, np.array(middle_action(inner.actions), np.float32)

    def judged(self, obs: Any, action: Any, last_action: Any, outcome: Outcome, xp: Any) -> Outcome:
        """All have a row for each environment. A step that broke the simulator keeps its NaN."""
        steps = Transition(obs, action, last_action, outcome.reward, outcome.next_obs, outcome.terminated, {})
        objective, terms, costs = self.terms(steps._replace(info=outcome.extras or {}), xp)
        is_sound = xp.isfinite(outcome.reward)
        return outcome._replace(
            reward=xp.where(is_sound, objective, np.nan), terms=xp.where(is_sound[:, None], terms, np.nan), costs=costs
        )


class _Compiled(_WithTerms, AroundCompiled):
    """Its state is the inner simulator's, and the last action."""

    def reset(self, key: jax.Array) -> EnvState:
        state = self.inner.reset(key)
        return state._replace(simulator=(state.simulator, jnp.asarray(self.first_action)))

    def step(self, key: jax.Array, state: EnvState, action: jax.Array) -> tuple[EnvState, Outcome]:
        simulator, last_action = state.simulator
        after, outcome = self.inner.step(key, state._replace(simulator=simulator), action)
        taken = self.taken(action)
        outcome = take(self.judged(*take((state.obs, taken, last_action, outcome), None), jnp), 0)
        return after._replace(simulator=(after.simulator, taken)), outcome


class _OnTheHost(_WithTerms, AroundHost):
    def open_batch(self, first: np.ndarray, restarts: bool = False, name: str = "episodes") -> Envs:
        return _EnvsWithTerms(self, self.inner.open_batch(first, restarts, name))


class _EnvsWithTerms(AroundEnvs):
    def __init__(self, simulator: _OnTheHost, inner: Envs) -> None:
        self._simulator, self.inner = simulator, inner
        self._last_action = np.tile(simulator.first_action, (len(inner.running), 1))

    @property
    def obs(self) -> np.ndarray:  # type: ignore[override]
        return self.inner.obs

    def step(self, keys: Any, actions: np.ndarray) -> Outcome:
        simulator, running, obs = self._simulator, self.running, self.obs
        plain, taken = self.inner.step(keys, actions), simulator.taken(actions)
        outcome = simulator.judged(obs, taken, self._last_action, plain, np)
        sound = running & np.isfinite(plain.reward) & np.isfinite(plain.next_obs).all(axis=1)
        if key := simulator.terms.first_not_finite(outcome.reward[sound], outcome.terms[sound]):
            raise SimulatorError(f"{key} {NOT_FINITE}")
        taken = np.where(plain.done[:, None], simulator.first_action, taken)
        self._last_action = np.where(running[:, None], taken, self._last_action)
        return outcome
