"""Says whether a policy keeps to the limits, and chooses a winner that does."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from evorl_ext.search.limits import excess, violation

Scored = dict[str, Any]  # as `Scorer.score` gives it
FEWEST_TESTED = 6  # episodes. With fewer, `upper_bound` is above the limit even if they cost nothing
_SURE = 0.975  # one-sided


def upper_bound(costs: np.ndarray, at_most: float) -> float:
    """On the mean of some episodes' costs, by Student's t.

    A cost often comes in rare, large bursts, and a sample that has none looks certain. So it gets one more episode,
    which costs twice the worst that was seen, or twice the limit if that is more.
    """
    from scipy.special import stdtrit  # it is slow to import

    worst = max(costs.max(), at_most)
    sample = np.append(costs.astype(np.float64), worst + abs(worst))
    return float(sample.mean() + stdtrit(len(costs), _SURE) * sample.std(ddof=1) / len(sample) ** 0.5)


def verdicts(costs: np.ndarray, limits: Mapping[str, float]) -> dict[str, dict[str, Any]]:
    """From costs as (episode, limit)."""
    found = {}
    for (name, at_most), column in zip(limits.items(), costs.T, strict=True):
        with np.errstate(invalid="ignore"):  # a broken episode's cost is not finite
            value, bound = column.mean(dtype=np.float64), upper_bound(column, at_most)
        found[name] = {"value": value, "at_most": at_most, "upper_bound": bound, "met": bool(bound <= at_most)}
    return found


def estimated(costs: np.ndarray, logged: np.ndarray, limits: Mapping[str, float]) -> dict[str, Any]:
    """A summary's entries, from a dataset alone. An estimate can speak against a policy, but confirms none."""
    rows = zip(limits.items(), costs, logged, strict=True)
    found = {
        name: {"value": cost, "at_most": at_most, "met": None, "logged": own} for (name, at_most), cost, own in rows
    }
    return {"limits": found, "within_limits": None if (costs <= _vector(limits)).all() else False}


def is_within(scored: Scored) -> bool:
    return scored["mean_return"] is not None and all(limit["met"] for limit in scored.get("limits", {}).values())


def cost_columns(costs: np.ndarray | None, limits: Mapping[str, float]) -> dict[str, Any]:
    """For a line of metrics.jsonl, from costs as (member, limit)."""
    if costs is None:
        return {}
    columns = {f"cost_{name}": column for name, column in zip(limits, costs.T, strict=True)}
    return columns | {"within_limits": (costs <= _vector(limits)).all(axis=1)}


def best_first(fitness: np.ndarray, costs: np.ndarray | None, limits: Mapping[str, float]) -> list[int]:
    """Those within the limits by their fitness, the others by their violation, and last those with no fitness."""
    passed = np.zeros(len(fitness)) if costs is None else violation(costs, _vector(limits), np)
    return np.lexsort((-fitness, passed, ~np.isfinite(fitness + passed))).tolist()


def on_the_front(fitness: np.ndarray, costs: np.ndarray) -> list[int]:
    """Those that no other matches in fitness and in every cost, from the fittest down. Of equals, the first counts."""
    front: list[int] = []
    for place in np.lexsort((costs.sum(axis=1), -fitness)).tolist():
        is_matched = any((costs[other] <= costs[place]).all() for other in front)
        if np.isfinite(fitness[place] + costs[place].sum()) and not is_matched:
            front.append(place)
    return front


def confirmed(
    fitness: np.ndarray, costs: np.ndarray, limits: Mapping[str, float], test: Callable[[int], Scored], most: int
) -> tuple[int, dict[int, Scored]]:
    """The best candidate that a `test` on fresh episodes finds within the limits, or else the closest; and all tests.

    After a failure it goes on to one that seemed to have more room, and the last of `most` is the one with most room.
    """
    order = best_first(fitness, costs, limits)
    load = np.nan_to_num(excess(costs, _vector(limits), np).max(axis=1) + 0 * fitness, nan=np.inf)
    tests: dict[int, Scored] = {}
    while order and len(tests) < most:
        place = min(order, key=load.__getitem__) if len(tests) == most - 1 else order[0]
        tests[place] = test(place)
        if is_within(tests[place]):
            return place, tests
        order = [other for other in order if other not in tests and load[other] <= min(load[place], 0)]
    found = [*tests.values()]
    bounds = np.array([[limit["upper_bound"] for limit in scored["limits"].values()] for scored in found], float)
    return [*tests][best_first(np.array([scored["mean_return"] for scored in found], float), bounds, limits)[0]], tests


class Compared(NamedTuple):
    """What is known of some candidates, with a row for each."""

    fitness: np.ndarray
    costs: np.ndarray
    episodes: np.ndarray  # that those rest on; 0 for an estimate

    @classmethod
    def of(cls, fitness: Any, costs: Any, episodes: int) -> "Compared":
        return cls(np.array(fitness, np.float32), np.array(costs, np.float32), np.full(len(fitness), episodes))

    def front(self, winner: int) -> list[int]:
        """With the winner, from the fittest down."""
        return sorted({winner, *on_the_front(self.fitness, self.costs)}, key=lambda place: -self.fitness[place])

    def point(self, place: int, member: int, limits: Mapping[str, float]) -> dict[str, Any]:
        """As summary.json has it."""
        costs = dict(zip(limits, self.costs[place], strict=True))
        return {"member": member, "mean_return": self.fitness[place], "costs": costs, "episodes": self.episodes[place]}


def _vector(limits: Mapping[str, float]) -> np.ndarray:
    return np.array(list(limits.values()), np.float32)
