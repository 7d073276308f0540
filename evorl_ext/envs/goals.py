"""A task's goals, and what its steps would have earned with others. It imports no JAX."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from evorl_ext.spaces import ObsSpec, Part

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
# Of some steps' achieved goals, desired goals and extras, with a row each.
Judge = Callable[[np.ndarray, np.ndarray, Mapping[str, np.ndarray]], np.ndarray]


class Goals(NamedTuple):
    achieved: slice  # their places in an observation
    desired: slice
    reward: Judge
    terminated: Judge | None = None

    @classmethod
    def of(cls, spec: ObsSpec, reward: Judge, terminated: Judge | None = None) -> "Goals":
        places = {part.name: at for part, at in spec.places().items()}
        return cls(places[ACHIEVED], places[DESIRED], reward, terminated)

    def least_to_end(self, outcome: Any) -> float:
        """The least reward for its goal with which one of some steps succeeded and so ended, or else infinity."""
        if outcome.success is None or not (rows := outcome.terminated & (outcome.success > 0)).any():
            return np.inf
        obs, extras = outcome.next_obs[rows], {name: values[rows] for name, values in outcome.extras.items()}
        return float(np.min(self.reward(obs[:, self.achieved], obs[:, self.desired], extras)))

    def in_hindsight(self, outcome: Any, goals: np.ndarray, least_to_end: float) -> tuple[np.ndarray, np.ndarray]:
        """The rewards and the terminations, as (step, goal), if the steps had had those `goals`.

        What has nothing to do with the goal stays, such as the cost of a crash and the end that it brings.
        Where the task has no `terminated` for goals, one is taken to end an episode from a reward of `least_to_end`.
        """
        achieved, extras = outcome.next_obs[:, self.achieved], outcome.extras or {}
        own_first = [outcome.next_obs[:, self.desired], *goals.swapaxes(0, 1)]
        for_goals = np.column_stack([self.reward(achieved, goal, extras) for goal in own_first])
        rewards = outcome.reward[:, None] + for_goals[:, 1:] - for_goals[:, :1]
        if self.terminated is not None:
            ends = np.column_stack([self.terminated(achieved, goal, extras) for goal in own_first]) > 0
            return rewards, (outcome.terminated[:, None] & ~ends[:, :1]) | ends[:, 1:]
        has_failed = outcome.terminated if outcome.success is None else outcome.terminated & (outcome.success <= 0)
        return rewards, has_failed[:, None] | (for_goals[:, 1:] >= least_to_end)


def goal_part(spec: ObsSpec) -> Part | None:
    """The desired goal, if an observation has that and an achieved one of its shape, and they are no images."""
    parts = {part.name: part for part in spec.parts if not (part.is_image or part.is_text)}
    has_both = ACHIEVED in parts and DESIRED in parts and parts[ACHIEVED].shape == parts[DESIRED].shape
    return parts[DESIRED] if has_both else None


def row_by_row(function: Callable[[Any, Any, Any], Any], part: Part) -> Judge:
    """For a function such as Gymnasium's `compute_reward`, which need not take batches."""

    def judge(achieved: np.ndarray, desired: np.ndarray, extras: Mapping[str, np.ndarray]) -> np.ndarray:
        achieved, desired = (
            rows.reshape(-1, *part.shape).astype(int if part.options else float) for rows in (achieved, desired)
        )
        infos = [dict(zip(extras, row, strict=True)) for row in zip(*extras.values(), strict=True)]
        results = map(function, achieved, desired, infos or [{}] * len(achieved))
        return np.array(list(results), float).reshape(len(achieved))

    return judge
