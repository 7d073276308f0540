"""The adapter for Gymnasium's vector environments. Its first lane shows what the task is, and runs step them all."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper, utils

from evorl_ext.envs import gymnasium_wrappers as wrappers
from evorl_ext.envs.batches import Batches
from evorl_ext.envs.gymnasium import GymnasiumEnv
from evorl_ext.errors import InputError
from evorl_ext.spaces import USUAL_MASK

_STATISTICS = (
    gymnasium.wrappers.NormalizeObservation,
    gymnasium.wrappers.NormalizeReward,
    gymnasium.wrappers.vector.NormalizeObservation,
    gymnasium.wrappers.vector.NormalizeReward,
)


class Lanes:
    """One vector environment, whose observations and infos come as lists."""

    def __init__(self, envs: Any) -> None:
        self.envs, self.width = envs, envs.num_envs
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space
        self._batched_space = utils.batch_space(self.observation_space, self.width)
        self._is_gymnasiums = isinstance(envs.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        # Gymnasium's own share their metadata with every instance of the task, so another may have written over it.
        mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode", "NextStep")
        self.mode = AutoresetMode(mode)
        # Others may ignore a reset_mask, and silently reset every lane.
        self.resets_some = self._is_gymnasiums or self.mode == AutoresetMode.DISABLED
        self.time_limit: int | None = getattr(envs.unwrapped, "max_episode_steps", None)
        self.asks_for_masks = False  # of each lane's method, as sb3-contrib does

    def single(self) -> Any:
        """An environment like those that it holds, if it holds any."""
        inner = self.envs.unwrapped
        if isinstance(inner, SyncVectorEnv):
            return inner.envs[0]
        return inner.env_fns[0]() if isinstance(inner, AsyncVectorEnv) else None

    def reset(self, seeds: list[int]) -> list[tuple[Any, dict[str, Any]]]:
        """Every lane's observation and info. There may be fewer `seeds` than lanes."""
        seed = [*seeds, *seeds[:1] * (self.width - len(seeds))] if self._is_gymnasiums else seeds[0]
        return self._by_lane(*self.envs.reset(seed=seed))

    def reset_some(self, lanes: list[int]) -> list[tuple[Any, dict[str, Any]]]:
        every = self._by_lane(*self.envs.reset(options={"reset_mask": np.isin(np.arange(self.width), lanes)}))
        return [every[lane] for lane in lanes]

    def step(self, actions: list[Any]) -> tuple[list[tuple[Any, ...]], dict[int, tuple[Any, dict[str, Any]]]]:
        """Each lane's step, with its true final observation, and the start of each episode that began at once."""
        batch = utils.concatenate(self.action_space, actions, utils.create_empty_array(self.action_space, self.width))
        observations, rewards, terminated, truncated, infos = self.envs.step(batch)
        steps, begun = [], {}
        for lane, (obs, info) in enumerate(self._by_lane(observations, infos)):
            if self.mode == AutoresetMode.SAME_STEP and (terminated[lane] or truncated[lane]):
                if "final_obs" not in info:
                    raise InputError("It resets in the same step, so its info must hold final_obs.")
                begun[lane] = obs, info
                obs, info = info["final_obs"], info.get("final_info", info)
            steps.append((obs, rewards[lane], terminated[lane], truncated[lane], info))
        return steps, begun

    def close(self) -> None:
        self.envs.close()

    def _by_lane(self, observations: Any, infos: Mapping[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
        if self.asks_for_masks:
            infos = {**infos, USUAL_MASK: np.array(self.envs.unwrapped.call("action_masks"))}
        return [
            (obs, _info_of(infos, lane)) for lane, obs in enumerate(utils.iterate(self._batched_space, observations))
        ]


def _info_of(infos: Mapping[str, Any], lane: int) -> dict[str, Any]:
    """Beside each entry, one with an underscore before its name may say which lanes gave it."""
    info = {}
    for name, values in infos.items():
        if name.startswith("_") or (f"_{name}" in infos and not infos[f"_{name}"][lane]):
            continue
        if isinstance(values, Mapping):
            info[name] = _info_of(values, lane)
        elif isinstance(values, np.ndarray | list) and np.ndim(values) and len(values) > lane:
            info[name] = values[lane]
    return info


def _layers(envs: Any) -> list[Any]:
    return [envs, *_layers(envs.env)] if isinstance(envs, VectorWrapper) else []


class _FirstLane(gymnasium.Env[Any, Any]):
    """For looking at the task. The other lanes get the same seed and actions."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes, self._max_episode_steps, single = lanes, lanes.time_limit, lanes.single()
        self.observation_space, self.action_space = lanes.observation_space, lanes.action_space
        self.inner_layers = _layers(lanes.envs) + wrappers.layers(single)
        if normalizer := next((layer for layer in self.inner_layers if isinstance(layer, _STATISTICS)), None):
            raise InputError(
                f"its wrapper {type(normalizer).__name__} keeps statistics, which no saved policy would have. Leave "
                "it out: agent.normalize_obs=true normalises observations within the policy."
            )
        if single is not None:
            wrappers.refuse_statistics(single)
            self._max_episode_steps = wrappers.time_limit_of(single)
            lanes.asks_for_masks = single.has_wrapper_attr("action_masks")
        for name in ("compute_reward", "compute_terminated"):
            if hasattr(lanes.envs.unwrapped, name):
                setattr(self, name, getattr(lanes.envs.unwrapped, name))
            elif single is not None and single.has_wrapper_attr(name):
                setattr(self, name, single.get_wrapper_attr(name))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self.lanes.reset([seed or 0])[0]

    def step(self, action: Any) -> Any:
        return self.lanes.step([action] * self.lanes.width)[0][0]

    def close(self) -> None:
        self.lanes.close()


class VectorSimulator(GymnasiumEnv):
    can_pause = False
    varied = None  # type: ignore[assignment]
    _asks_for_masks = False

    @property
    def takes_a_width(self) -> bool:
        return "num_envs" in inspect.signature(self._source).parameters and "num_envs" not in self._kwargs

    def open_lanes(self, width: int) -> Lanes:
        """That many, if it `takes_a_width`."""
        lanes = Lanes(self._source(**self._kwargs | ({"num_envs": width} if self.takes_a_width else {})))
        lanes.asks_for_masks = self._asks_for_masks
        return lanes

    def observed(self, obs: Any, info: Mapping[str, Any]) -> Any:
        """With a mask that the simulator keeps in its info."""
        if (name := self._mask_beside) is None:
            return obs
        return wrappers.with_mask(obs, name, np.ravel(info.get(name, np.ones(sum(self.actions.counts)))))

    def new_instances(self, made: int = 0) -> Batches:
        for spare in vars(self).pop("_spare", ()):
            self.close(spare)
        return Batches(self, made)

    def _made(self) -> Any:
        first = _FirstLane(lanes := self.open_lanes(1))
        self._asks_for_masks, own_limit = lanes.asks_for_masks, wrappers.time_limit_of(first)
        if self._limit and own_limit and self._limit > own_limit:
            raise InputError(f"env_options.max_steps cannot raise its own time limit of {own_limit}. Change that one.")
        if not (lanes.resets_some or lanes.mode == AutoresetMode.SAME_STEP):
            self.reading_notes = (
                f"Warning: {self.name} cannot reset one lane alone, so each episode that begins by itself needs "
                "another copy of it. Unless its episodes are of one length, the mode SameStep or Disabled is faster.",
            )
        return first
