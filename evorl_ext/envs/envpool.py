"""The adapter for EnvPool (Weng et al. 2022, arXiv 2206.10558), which steps a batch in C++ threads."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from evorl_ext.envs.gymnasium_vector import Lanes, VectorSimulator
from evorl_ext.errors import InputError, import_extra, suggest

_OF_A_POOL = ("num_envs", "batch_size", "seed", "env_seed")  # keys of its config that a run sets for itself


def pool_maker(task: str) -> Any:
    """A function of the keys of that task's config."""
    known = [f"envpool:{name}" for name in import_extra("envpool", "envpool").list_all_envs()]
    if f"envpool:{task}" not in known:
        raise InputError(f"env: unknown environment 'envpool:{task}'. {suggest(f'envpool:{task}', known)}")
    return lambda **config: import_extra("envpool", "envpool").make_gymnasium(task, **config)


def maker_like(pool: Any) -> Any:
    """The same, for pools like one that the user made."""
    if not hasattr(pool, "single_action_space"):
        raise InputError("env: this EnvPool has no Gymnasium interface. Make it with envpool.make_gymnasium.")
    kind, spec, own = type(pool), type(pool.spec), dict(pool.config)
    return lambda **config: kind(spec(spec.gen_config(**own | config)))


class _Pool(Lanes):
    """A pool is seeded as it is made, so each seeded reset makes a new one."""

    def __init__(self, make: Any, config: Mapping[str, Any], width: int) -> None:
        self._make, self._config = make, {key: value for key, value in config.items() if key not in _OF_A_POOL}
        with warnings.catch_warnings(action="ignore"):  # of its spaces' precision
            super().__init__(self._seeded([0] * width))
        if self.envs.config["max_num_players"] > 1:
            raise InputError("it has several players, and a task here has one.")
        limit = self.envs.config["max_episode_steps"]
        self.resets_some, self.time_limit = True, limit if limit < np.iinfo(np.int32).max else None

    def reset(self, seeds: list[int]) -> list[tuple[Any, dict[str, Any]]]:
        self.envs.close()
        self.envs = self._seeded(seeds)
        return self._by_lane(*self.envs.reset())

    def reset_some(self, lanes: list[int]) -> list[tuple[Any, dict[str, Any]]]:
        return self._by_lane(*self.envs.reset(np.array(lanes)))  # it gives only those

    def _seeded(self, seeds: list[int]) -> Any:
        return self._make(**self._config, num_envs=len(seeds), batch_size=len(seeds), env_seed=seeds)


class PoolSimulator(VectorSimulator):
    takes_a_width = True

    def open_lanes(self, width: int) -> Lanes:
        return _Pool(self._source, self._kwargs | ({"max_episode_steps": self._limit} if self._limit else {}), width)
