"""Sizes a recipe. All that it may know is measurements of the task, the hardware and the budget, and no name."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evorl_ext.config.run import IN_A_PLAYOFF, all_baseline_episodes
from evorl_ext.config.sections import BudgetConfig
from evorl_ext.planning.probes import Probes, powers_of_two

DEFAULT_MINUTES = 5
TESTED_FOR_LIMITS = 12, 100  # episodes: the fewest and the most. A limit's margin narrows with their number
_UPDATE_SECONDS = 1e-3  # on a core, roughly: it only sizes the rounds, and the run measures its own pace
_NEARLY_FREE, _WORTH_IT = 1.25, 3.0  # how much slower than one member a device's survivors may be, and all its members
_UPDATES_EACH = 2500  # of the run's for each member, below which a larger population spreads them too thin

_TURNS = 80  # members' rounds in a run, at the least
_SHORTEST_ROUND, _LONGEST_ROUND = 10, 5000  # in updates
_OFFLINE_ROUND = 500
# For each kind of simulator: the steps that cost as much as an update, and episodes in a round and in a test.
_SIMULATORS = {"light": (400, 64, 500), "heavy": (25, 8, 64), "host": (8, 5, 30)}
_SCORING_TIME = 0.2  # of a round's, at most
_SCORING_STEPS = 0.45  # of all, where they are scarce
_PLENTY = 900  # episodes for scoring

_WARM_UP = 0.1  # of the steps, at most
_STEPS_PER_UPDATE, _STEPS_PER_UPDATE_ON_HOST = (1, 8), (1 / 4, 4)  # the fewest and the most
_GATHERING = 0.5  # of the time that updates take
_BUFFER = 1_000_000
_ROLLOUT_STEPS, _MINIBATCH = 64, 256
_LONG_VECTOR = 250  # observed entries, from which an update's time grows with their number
_ROLLOUTS = 400  # in a run, at the least


@dataclass(frozen=True)
class TaskFacts:
    """The defaults are a stand-in, with which a user's keys are checked before the task is looked at."""

    obs_dim: int = 1
    action_dim: int = 1
    actions: str = "continuous"  # or `discrete`, or `multi-discrete`
    horizon: int = 100  # the time limit, or a dataset's long episodes
    simulator: str | None = "light"  # `light` or `heavy` if it is compiled, else `host`
    obs_std: np.ndarray = field(default_factory=lambda: np.ones(1))
    sparse: bool = False
    terminates: bool = True  # whether random actions end an episode before its time limit
    pays_to_survive: bool = False  # whether a step pays for not falling
    base_reward: float = 0.0  # that pay, where it is most of the reward
    sparse_inputs: int = 0  # observed amounts that are mostly 0
    transitions: int | None = None  # of a dataset
    reward_size: float = 1.0  # the root mean square of its rewards
    image_size: int = 0  # the entries of an observation that belong to images
    hides_state: bool = False
    lag: int = 0  # the past steps that it takes to predict a log's next reading
    step_seconds: float = 0.0  # of a simulator on the host that is trained in
    options: tuple[int, ...] = ()  # of each discrete choice
    mixed_options: int = 0  # of all the choices that follow an action's amounts
    goals: bool = False  # whether steps can be replayed with other goals
    searched_weights: int = 0  # of the reward's terms
    limits: int = 0

    @property
    def discrete(self) -> bool:
        return self.actions != "continuous"

    @property
    def update_cost(self) -> float:
        """Against that of a task with no images."""
        return 1 + 0.2 * self.image_size**0.5

    @property
    def finest_scale(self) -> float:
        """The spread of the observation entry that varies least, of those that vary, or 1 if that is less."""
        varying = self.obs_std[np.isfinite(self.obs_std) & (self.obs_std > 1e-12)]
        return float(varying.min(initial=1.0))


@dataclass(frozen=True)
class Hardware:
    """Only accelerators are probed. A core's pace varies less, and timing it would delay every first run."""

    devices: int = 1
    probes: Probes | None = None

    @property
    def accelerator(self) -> bool:
        return self.probes is not None

    def updates_within(self, budget: BudgetConfig, cost: float = 1.0) -> float:
        """About how many the budget's updates and minutes allow."""
        each = _UPDATE_SECONDS / self.devices
        if self.probes is not None:
            together = self.probes.members_within(_NEARLY_FREE)
            each = self.probes.update_seconds(together) / together / self.devices
        return min(budget.updates or np.inf, working_seconds(budget) / each / cost)

    def places(self, budget: BudgetConfig, updates: float) -> tuple[int, int]:
        """A race's members and survivors. Under a time limit, as many survive as cost no more time than one."""
        is_timed = budget.minutes is not None or not budget.limits
        if self.probes is None:
            members = 16 if self.devices >= 8 else 8
            return members, min(self.devices, members // 2) if is_timed else 1
        on_each = min(self.probes.members_within(_WORTH_IT), updates / _UPDATES_EACH / self.devices)
        members = self.devices * max(powers_of_two(1, on_each)[-1], math.ceil(8 / self.devices))
        free = self.devices * self.probes.members_within(_NEARLY_FREE)
        return members, min(free, max(members // 4, self.devices), members // 2) if is_timed else 1


def working_seconds(budget: BudgetConfig) -> float:
    minutes = budget.minutes or (np.inf if budget.limits else DEFAULT_MINUTES)
    return 60 * max(minutes - 0.4, minutes / 4)  # compiling takes the rest


def sizes(
    sizing: str | None, task: TaskFacts, hardware: Hardware, budget: BudgetConfig
) -> tuple[dict[str, Any], list[str]]:
    """The numbers that a recipe's formulas can name, and reasons for them. `sizing` is what its agents learn from."""
    if sizing == "replay":
        return _for_replay(task, hardware, budget)
    if sizing == "rollout":
        return _for_rollouts(task, hardware, budget)
    if sizing == "dataset":
        return for_a_race(task, hardware, budget, hardware.updates_within(budget, task.update_cost), offline=True), []
    return {}, []


def for_a_race(
    task: TaskFacts,
    hardware: Hardware,
    budget: BudgetConfig,
    updates: float,
    offline: bool = False,
    longest_round: float = _LONGEST_ROUND,
) -> dict[str, Any]:
    """`updates` is about how many the whole run will make."""
    members, survivors = hardware.places(budget, updates)
    per_round = float(np.clip(updates / (_TURNS * members / 8), _SHORTEST_ROUND, longest_round))
    if offline and task.simulator == "light":  # learning from fixed data often peaks early, and scoring is cheap
        per_round = min(per_round, _OFFLINE_ROUND)
    if task.simulator is None:  # an estimate costs as much as some hundreds of updates
        per_round = max(per_round, min(_OFFLINE_ROUND, updates / (4 * members)))

    width = 128 if task.obs_dim > 32 else 64
    batch_size = 128
    if hardware.accelerator or (task.obs_dim > 10 and updates / survivors > 1e6):
        width, batch_size = 256, 256
    steps, most_episodes, test_episodes = _SIMULATORS[task.simulator or "host"]
    test_episodes = max(test_episodes, TESTED_FOR_LIMITS[1]) if task.limits else test_episodes
    affordable = tidy(_SCORING_TIME * steps * per_round / task.horizon)
    return {
        "updates": updates,
        "members": members,
        "survivors": survivors,
        "updates_per_round": tidy(per_round),
        "width": width,
        "batch_size": batch_size,
        "episodes": int(np.clip(affordable, most_episodes // 2, most_episodes)),
        "test_episodes": test_episodes,
        "winner": "playoff",
    }


def _for_replay(task: TaskFacts, hardware: Hardware, budget: BudgetConfig) -> tuple[dict[str, Any], list[str]]:
    """Scarce steps are learned from more."""
    steps, on_host = budget.env_steps or np.inf, task.simulator == "host"
    affordable = min(hardware.updates_within(limits, task.update_cost) for limits in (budget, BudgetConfig()))
    ratio = steps * (1 - _WARM_UP) / affordable  # steps per update
    if on_host and task.step_seconds:
        ratio = min(ratio, _GATHERING * _UPDATE_SECONDS * task.update_cost / task.step_seconds)
    fewest, most = _STEPS_PER_UPDATE_ON_HOST if on_host else _STEPS_PER_UPDATE
    ratio = float(2 ** np.floor(np.log2(np.clip(ratio, fewest, most))))
    cost = task.update_cost + ratio * task.step_seconds / _UPDATE_SECONDS
    for_training = steps * (1 - _SCORING_STEPS) if on_host else steps
    numbers = for_a_race(task, hardware, budget, min(hardware.updates_within(budget, cost), for_training / ratio))
    reasons = _score_less(numbers, task, budget)

    num_envs = int(max(2 * ratio, 2))
    numbers |= {
        "num_envs": num_envs,
        "updates_per_step": int(num_envs / ratio),
        "random_steps": random_steps(task, _steps_within(task, budget), numbers["members"] * num_envs),
        "buffer_size": max(tidy(min(_BUFFER, 2e8 / task.obs_dim)), numbers["members"] * num_envs * 2500),
    }
    if on_host:
        reasons.append(f"A step takes about {1e3 * task.step_seconds:.2g} ms, and gets {1 / ratio:g} update(s).")
    return numbers, reasons


def _for_rollouts(task: TaskFacts, hardware: Hardware, budget: BudgetConfig) -> tuple[dict[str, Any], list[str]]:
    steps = _steps_within(task, budget)
    epochs = epochs_for(task)
    num_envs = int(np.clip(2 ** np.floor(np.log2(steps / (_ROLLOUTS * _ROLLOUT_STEPS))), 4, 32))
    batch_size = max(_MINIBATCH * num_envs // 32, _ROLLOUT_STEPS)
    # PPO takes so many steps that even compiled ones count, and so does its first layer on a long vector.
    step_cost = 1 / _SIMULATORS["heavy"][0] if task.simulator == "heavy" else task.step_seconds / _UPDATE_SECONDS
    cost = task.update_cost * max((task.obs_dim - task.image_size) / _LONG_VECTOR, 1) + step_cost * batch_size / epochs
    numbers = for_a_race(
        task, hardware, budget, min(hardware.updates_within(budget, cost), steps * epochs / batch_size)
    )
    reasons = _score_less(numbers, task, budget)

    per_rollout = epochs * num_envs * _ROLLOUT_STEPS // batch_size
    numbers["updates_per_round"] = per_rollout * tidy(numbers["updates_per_round"] / per_rollout)
    numbers |= {"num_envs": num_envs, "rollout_steps": _ROLLOUT_STEPS, "batch_size": batch_size, "epochs": epochs}
    return numbers, reasons


def random_steps(task: TaskFacts, steps: float, envs: int) -> int:
    """Of each of the population's `envs`, in a run of so many `steps`."""
    return max(int(min(task.horizon, 1000 if task.sparse else 100, steps * _WARM_UP / envs)), 1)


def epochs_for(task: TaskFacts) -> int:
    return 2 if task.image_size else 4


def _score_less(numbers: dict[str, Any], task: TaskFacts, budget: BudgetConfig) -> list[str]:
    """Changes `numbers`, so that scoring in a simulator on the host keeps to its share of the steps, and says so."""
    episodes = _SCORING_STEPS * _steps_within(task, budget) / task.horizon
    if task.simulator != "host" or episodes >= _PLENTY:
        return []
    members, test, in_the_playoff = 1, episodes / 2, 0
    if episodes >= _PLENTY / 10:
        members = 4 if episodes >= _PLENTY / 4 else 2
        test, in_the_playoff = episodes / 15, IN_A_PLAYOFF
    if task.searched_weights:  # weights can be judged only against each other
        members = 4
    test = int(np.clip(test, 2, 30))
    left = episodes - test * (1 + in_the_playoff) - all_baseline_episodes(test)
    if task.limits:  # a second candidate may be tested
        test = int(np.clip(episodes / 8, *TESTED_FOR_LIMITS))
        left = episodes - 2 * test - all_baseline_episodes(test)
    each = int(np.clip(left / (20 * members), 1, 5))
    per_round = numbers["updates"] / max(left / each, 3)
    numbers |= {"members": members, "survivors": 1, "episodes": each, "test_episodes": test}
    numbers |= {
        "updates_per_round": max(int(per_round // 40), 1) * 40,
        "winner": "playoff" if in_the_playoff else "last",
    }
    why = "Steps are scarce" if _steps_within(task, budget) == budget.env_steps else "The time allows few episodes"
    return [f"{why}, so {members} member(s) are scored on {each} episode(s) a round, and the winner on {test}."]


def _steps_within(task: TaskFacts, budget: BudgetConfig) -> float:
    """About how many the budget allows, if the simulator had all of its time."""
    minutes = budget.minutes or (np.inf if budget.limits else DEFAULT_MINUTES)
    return min(budget.env_steps or np.inf, 60 * minutes / task.step_seconds if task.step_seconds else np.inf)


def tidy(number: float) -> int:
    """The nearest lower of 1, 2, 5, 10, ...: like runs then share a compiled program."""
    power = 10 ** int(np.log10(max(number, 1)))
    return max(step * power for step in (1, 2, 5) if step * power <= max(number, 1))
