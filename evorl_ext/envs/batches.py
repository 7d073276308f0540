"""`Instances` for a simulator that steps many environments in one call. It imports no JAX.

A run needs an environment's next episode at once, and no step spent on a reset. A lane gives that if it can be reset
alone, or resets in the same step. Otherwise the environment moves to a batch that has just been reset.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from evorl_ext.envs.instances import GlobalRandom, Instances, Slot, Stepped, checked_step, fault, first_obs, restored
from evorl_ext.spaces import middle_action


class _Batch:
    def __init__(self, env: Any, width: int) -> None:
        self._env = env
        with GlobalRandom(0):
            self.lanes = env.open_lanes(width)
        self.slots: dict[int, Slot] = {}  # by lane; the other lanes idle

    def reset(self, slots: list[Slot], seeds: list[int]) -> list[np.ndarray]:
        self.slots, self._random = dict(enumerate(slots)), GlobalRandom(seeds[0])
        self.seeds = np.random.default_rng(seeds)  # for the environments that move on
        self._times = np.zeros(self.lanes.width, int)
        with self._random:
            self._obs = [self._env.observed(*first) for first in self.lanes.reset(seeds)]
        return [first_obs(self._env, obs) for obs in self._obs[: len(slots)]]

    def step(self, actions: dict[int, np.ndarray]) -> tuple[dict[int, Stepped], dict[int, np.ndarray]]:
        """By lane: its step, and the first observation of a new episode if one has begun there."""
        env, lanes = self._env, range(self.lanes.width)
        with self._random:
            steps, begun = self.lanes.step([env.native(actions[i] if i in actions else self._idle(i)) for i in lanes])
            self._obs, self._times = [env.observed(step[0], step[-1]) for step in steps], self._times + 1
            stepped = {i: checked_step(env, self._times[i], (self._obs[i], *steps[i][1:])) for i in actions}
            every = dict(enumerate(steps)) | stepped  # the time limit and the mask may have ended more
            ended = [i for i, (_, _, terminated, truncated, _) in every.items() if terminated or truncated]
            ended = [i for i in ended if i not in begun]
            if ended and self.lanes.resets_some:
                begun |= dict(zip(ended, self.lanes.reset_some(ended), strict=True))
        for lane, first in begun.items():
            self._obs[lane], self._times[lane] = env.observed(*first), 0
        return stepped, {lane: first_obs(env, self._obs[lane]) for lane in begun if lane in actions}

    def _idle(self, lane: int) -> np.ndarray:
        action = np.array(middle_action(self._env.actions))
        return self._env.legal_or(action, self._env.flatten(self._obs[lane])) if self._env.mask_name else action


class Batches(Instances):
    timed_together = 8

    def __init__(self, env: Any, made: int = 0) -> None:
        self._env, self._batches = env, [_Batch(env, 1) for _ in range(made)]
        self._places: dict[Slot, tuple[_Batch, int]] = {}

    def reset(self, slots: list[Slot], seeds: np.ndarray) -> tuple[np.ndarray, list[dict[str, float]]]:
        with self._guarded("its reset"):
            return np.stack(self._begin(slots, list(map(int, seeds)))), [{}] * len(slots)

    def step(self, slots: list[Slot], actions: np.ndarray, restarts: bool) -> tuple[np.ndarray, list[dict[str, float]]]:
        size = self._env.obs_dim
        table, extras = np.empty((len(slots), 2 * size + 3)), [dict[str, float]()] * len(slots)
        rows_of: dict[_Batch, dict[int, int]] = {}
        for row, (batch, lane) in enumerate(map(self._places.__getitem__, slots)):
            rows_of.setdefault(batch, {})[lane] = row
        moving: dict[int, int] = {}  # rows, and their seeds
        with self._guarded("a step"):
            for batch, rows in rows_of.items():
                stepped, begun = batch.step({lane: np.array(actions[row]) for lane, row in rows.items()})
                for lane, row in rows.items():
                    next_obs, reward, terminated, truncated, extras[row] = stepped[lane]
                    table[row, :size] = begun.get(lane, next_obs) if restarts else next_obs
                    table[row, size:-3], table[row, -3:] = next_obs, (reward, terminated, truncated)
                    if (terminated or truncated) and not restarts:
                        self._release(slots[row])
                    elif (terminated or truncated) and lane not in begun:
                        moving[row] = int(batch.seeds.integers(2**31 - 1))
            if moving:
                table[list(moving), :size] = self._begin([slots[row] for row in moving], list(moving.values()))
        return table, extras

    def sketch(self, slot: Slot) -> None:
        return None

    def close(self) -> None:
        for batch in self._batches:
            batch.lanes.close()

    def _begin(self, slots: list[Slot], seeds: list[int]) -> list[np.ndarray]:
        for slot in slots:
            self._release(slot)
        observations: list[np.ndarray] = []
        while left := slots[len(observations) :]:
            batch = self._free_batch(len(left))
            taken = left[: batch.lanes.width]
            observations += batch.reset(taken, seeds[len(observations) :][: len(taken)])
            self._places |= {slot: (batch, lane) for lane, slot in enumerate(taken)}
        return observations

    def _free_batch(self, width: int) -> _Batch:
        """One with idle lanes would give other episodes for the same seeds, so it has just that width if it can."""
        for batch in self._batches:
            if not batch.slots and (batch.lanes.width == width or not self._env.takes_a_width):
                return batch
        self._batches.append(_Batch(self._env, width))
        return self._batches[-1]

    def _release(self, slot: Slot) -> None:
        if slot in self._places:
            batch, lane = self._places.pop(slot)
            del batch.slots[lane]

    @contextmanager
    def _guarded(self, where: str) -> Iterator[None]:
        try:
            with restored():
                yield
        except Exception as error:
            raise fault(self._env, error, where) from error
