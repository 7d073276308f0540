"""Rearranges the wrappers around a Gymnasium simulator, so that what is learned holds for the simulator itself."""

import copy
import random
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.utils.env_checker import data_equivalence

from evorl_ext.envs.instances import GlobalRandom, restored
from evorl_ext.errors import InputError
from evorl_ext.spaces import USUAL_MASK

OBSERVATION = "observation"  # the part beside a mask, where the simulator's own observation is no dict
_PROBE_STEPS = 3
# These mean the same whatever the units of what they are given.
_REARRANGING = (
    wrappers.FlattenObservation,
    wrappers.FilterObservation,
    wrappers.ReshapeObservation,
    wrappers.DtypeObservation,
    wrappers.TimeAwareObservation,
    wrappers.DelayObservation,
)


def layers(env: Any) -> list[Any]:
    """The wrappers, from the outside in."""
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def _without(env: Any, unwanted: list[Any]) -> Any:
    if not isinstance(env, gymnasium.Wrapper):
        return env
    env.env = _without(env.env, unwanted)
    return env.env if env in unwanted else env


def seed_spaces(env: Any, seed: int) -> None:
    """A simulator may draw from its own spaces, which have generators that its reset does not seed."""
    for name in ("observation_space", "action_space"):
        if isinstance(space := getattr(env.unwrapped, name, None), gymnasium.Space):
            space.seed(seed)


def time_limit_of(env: Any) -> int | None:
    """The shortest, as that is the one that ends episodes."""
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]
    return min(limits, default=getattr(env.unwrapped, "_max_episode_steps", None))


def with_time_limit(env: Any, steps: int) -> Any:
    """That limit replaces any others."""
    limits = [layer for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]
    if [limit._max_episode_steps for limit in limits] == [steps]:
        return env
    return wrappers.TimeLimit(_without(env, limits), steps)


def in_own_units(env: Any) -> tuple[Any, list[str]]:
    """Without the wrappers that normalise by running statistics, and their names.

    Each instance would have statistics of its own, and no saved policy would have any. A wrapper that clips what they
    give goes with them.
    """
    unwanted: list[Any] = []
    of_observations = of_rewards = False
    for layer in reversed(layers(env)):
        of_observations |= isinstance(layer, wrappers.NormalizeObservation)
        of_rewards |= isinstance(layer, wrappers.NormalizeReward)
        is_normalizer = isinstance(layer, wrappers.NormalizeObservation | wrappers.NormalizeReward)
        if is_normalizer or (of_rewards and isinstance(layer, gymnasium.RewardWrapper)):
            unwanted.append(layer)
        elif of_observations and isinstance(layer, gymnasium.ObservationWrapper) and type(layer) not in _REARRANGING:
            keeps_shape = layer.observation_space.shape == layer.env.observation_space.shape
            if type(layer) is not wrappers.TransformObservation or not keeps_shape:
                raise InputError(
                    f"its wrapper {type(layer).__name__} works on normalised observations, which a saved policy could "
                    "not get. Leave out NormalizeObservation: agent.normalize_obs=true does its work."
                )
            unwanted.append(layer)
    return _without(env, unwanted), [type(layer).__name__ for layer in unwanted]


def refuse_statistics(env: Any) -> None:
    """Raises `InputError` for a wrapper of the user's whose output depends on earlier episodes."""
    generators = (np.random.Generator, np.random.RandomState, random.Random)
    for layer in reversed(layers(env)):
        has_noise_of_its_own = any(isinstance(value, generators) for value in vars(layer).values())
        if type(layer).__module__.startswith("gymnasium") or has_noise_of_its_own:
            continue
        # The two that are compared follow the same steps, as a wrapper may harmlessly carry its last action over.
        _, (given, made), _, _, (given_again, made_again) = (_first_steps(layer, seed) for seed in (0, 0, 1, 0, 0))
        # What goes into it must repeat, or it may be a curriculum, which changes the simulator itself.
        if data_equivalence(given, given_again) and not data_equivalence(made, made_again):
            raise InputError(
                f"its wrapper {type(layer).__name__} changes observations or rewards by what it saw in earlier "
                "episodes, so scores would mean nothing and a saved policy would not fit. Leave it out: "
                "agent.normalize_obs=true normalises observations, and the policy keeps the statistics."
            )


class _Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.seen: list[Any] = []

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        self.seen.append(copy.deepcopy(result[0]))
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.seen.append(copy.deepcopy(result[:2]))
        return result

    def __getattr__(self, name: str) -> Any:  # the wrapper outside may read the simulator's attributes
        return getattr(self.env, name)


def _first_steps(layer: Any, seed: int) -> tuple[list[Any], list[Any]]:
    """The observations and rewards that go into a wrapper, and those that come out, under one seed."""
    inner, outer = _Recorder(layer.env), _Recorder(layer)
    layer.env = inner
    try:
        with restored(), GlobalRandom(seed):
            seed_spaces(layer, seed)
            layer.action_space.seed(seed)
            info = outer.reset(seed=seed)[1]
            for _ in range(_PROBE_STEPS):
                if mask_beside(layer, USUAL_MASK, info) is not None:  # a random action may be illegal
                    break
                *_, terminated, truncated, info = outer.step(layer.action_space.sample())
                if terminated or truncated:
                    break
    finally:
        layer.env = inner.env
    return inner.seen, outer.seen


def mask_beside(env: Any, name: str, info: Mapping[str, Any]) -> np.ndarray | None:
    """A mask that is not in the observation: Gymnasium puts it in the info, and sb3-contrib asks `action_masks`."""
    mask = info.get(name)
    if mask is None and name == USUAL_MASK and env.has_wrapper_attr("action_masks"):
        mask = env.get_wrapper_attr("action_masks")()
    if mask is None:
        return None
    return np.hstack([np.ravel(part) for part in mask] if isinstance(mask, tuple) else [np.ravel(mask)], dtype="f")


class MaskInObservation(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Makes the mask a part of the observation, where a policy can see it."""

    def __init__(self, env: Any, name: str, options: int) -> None:
        super().__init__(env)
        self._name, self._options = name, options
        inner = env.observation_space
        parts = dict(inner) if isinstance(inner, spaces.Dict) else {OBSERVATION: inner}
        self.observation_space = spaces.Dict(parts | {name: spaces.Box(0, 1, (options,))})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return self._joined(obs, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._joined(obs, info), reward, terminated, truncated, info

    def _joined(self, obs: Any, info: Mapping[str, Any]) -> dict[str, Any]:
        mask = mask_beside(self.env, self._name, info)
        return with_mask(obs, self._name, np.ones(self._options, np.float32) if mask is None else mask)


def with_mask(obs: Any, name: str, mask: Any) -> dict[str, Any]:
    return (dict(obs) if isinstance(obs, Mapping) else {OBSERVATION: obs}) | {name: mask}
