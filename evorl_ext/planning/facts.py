"""All that a plan may know: measurements of the task, the hardware and the budget. No name is among them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from evorl_ext.config.sections import BudgetConfig

DEFAULT_MINUTES = 5
_UPDATES_A_MINUTE = 60_000  # of a core, roughly: it only sizes the rounds, and the run measures its own pace
_ACCELERATOR_CORES = 16  # what an accelerator is taken to be worth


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
    transitions: int | None = None  # of a dataset
    reward_size: float = 1.0  # the root mean square of its rewards
    image_size: int = 0  # the entries of an observation that belong to images
    hides_state: bool = False
    lag: int = 0  # the past steps that it takes to predict a log's next reading
    step_seconds: float = 0.0  # of a simulator on the host that is trained in
    options: tuple[int, ...] = ()  # of each discrete choice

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
    accelerator: bool = False
    devices: int = 1

    def updates_within(self, budget: BudgetConfig, cost: float = 1.0) -> float:
        """About how many the budget's updates and minutes allow."""
        cores = self.devices * (_ACCELERATOR_CORES if self.accelerator else 1)
        minutes = budget.minutes or (np.inf if budget.limits else DEFAULT_MINUTES)
        working = max(minutes - 0.4, minutes / 4)  # compiling takes the rest
        return min(budget.updates or np.inf, working * cores * _UPDATES_A_MINUTE / cost)


class Plan(NamedTuple):
    config: dict[str, Any]
    reasons: list[str]


def tidy(number: float) -> int:
    """The nearest lower of 1, 2, 5, 10, ...: like runs then share a compiled program."""
    power = 10 ** int(np.log10(max(number, 1)))
    return max(step * power for step in (1, 2, 5) if step * power <= max(number, 1))
