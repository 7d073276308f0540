"""Sizes SAC for a simulator on the host, where steps and updates compete for the same cores."""

import math
from typing import Any, NamedTuple

import numpy as np

from evorl_ext.config.run import IN_A_PLAYOFF, all_baseline_episodes
from evorl_ext.config.sections import BudgetConfig
from evorl_ext.planning.sizes import DEFAULT_MINUTES, TESTED_FOR_LIMITS, Hardware, TaskFacts, tidy

_FLOPS, _OVERHEAD = 110e9, 2e-4  # of an update on one core: its products' rate, and the seconds of all else
_STEP_OVERHEAD = 3e-5  # seconds, for choosing an action and passing it on
_ATOMS = 51
_SMALL_TASK = 12  # observed and chosen numbers, up to which narrow networks do as well
_NARROW, _WIDE = 128, 256  # critics, for any other task on a CPU
_CLOSE_CALL = 2  # the factor within which an estimate of time cannot tell which of those suits
_MINUTES_FOR_STEPS = 18  # at most, where the budget gives only steps
_GATHERING = 0.8  # of the time that updates take, where both share a core
_STEPS_PER_UPDATE = (1 / 4, 4)  # the fewest and the most
_FEWEST_STEPS_IF_WIDE = 1 / 2
_STEPS_TO_BE_STEADY = 50_000  # with fewer, a steady learner would not get far
_SCORING = 0.095, 0.045  # of all steps: where they are counted, and where their number is a guess
_FOR_LIMITS = 0.3, 2.5  # test episodes for each of those: where steps are counted, and where they are not
_FEWEST_TESTED = 4  # episodes, unless that is over a fifth of all
# With fewer random steps, a runner often learns to fall on its back, and then to get along that way.
_RANDOM_EPISODES, _RANDOM_STEPS, _RANDOM_SHARE = 12, 12_000, 0.1  # the least of these
_ROUNDS = 12, 200  # the fewest and the most
_CYCLE = 32  # steps, of which a round has a whole number


class _Shape(NamedTuple):
    width: int
    actor_width: int
    batch_size: int
    critics: int
    other_width: int = 0  # that would suit about as well

    def seconds(self, task: TaskFacts, hardware: Hardware) -> float:
        """Of an update. In passes over a batch, a critic costs five, and the actor two and a half."""
        if hardware.probes is not None:
            return hardware.probes.update_seconds(1, self.batch_size) * task.update_cost
        inputs = task.obs_dim - task.image_size
        critic = self.width * (
            inputs + task.action_dim + self.width + _ATOMS * (task.options[0] if task.actions == "discrete" else 1)
        )
        actor = self.actor_width * (inputs + self.actor_width + 2 * task.action_dim)
        # Several choices take a pass for each option, on every second update.
        passes = 5 + (task.mixed_options + (sum(task.options) if len(task.options) > 1 else 0)) / 2
        flops = 2 * self.batch_size * (passes * self.critics * critic + 2.5 * actor)
        return (_OVERHEAD + flops / _FLOPS) * task.update_cost


def for_the_host(task: TaskFacts, hardware: Hardware, budget: BudgetConfig) -> tuple[dict[str, Any], list[str]]:
    """The numbers that a recipe's formulas can name, and reasons for them."""
    is_timed = budget.minutes is not None or not budget.limits
    minutes = budget.minutes or (DEFAULT_MINUTES if is_timed else _MINUTES_FOR_STEPS)
    seconds = 60 * max(minutes - 0.3, minutes / 4)  # compiling takes the rest
    step_seconds = task.step_seconds + _STEP_OVERHEAD
    places = 1
    if is_timed and budget.env_steps is None:  # half of the cores learn, and the others step
        places = next((n for n in (4, 2) if hardware.devices >= 2 * n), 1)
        if hardware.probes is not None:
            places = min(hardware.places(budget, np.inf)[1], 4)

    # Steps are scarce if the budget, or the simulator's speed, leaves time for more than an update on each.
    most_steps = min(budget.env_steps or np.inf, seconds / step_seconds)
    shape = _shape(task, hardware, seconds, most_steps)
    update_seconds = shape.seconds(task, hardware)
    has_own_cores = hardware.accelerator or hardware.devices > 1
    ratio = (1 if has_own_cores else _GATHERING) * update_seconds / step_seconds / places  # steps per update
    ratio = _power_of_two(ratio, np.round)
    if budget.env_steps:
        for_updates = max(seconds - budget.env_steps * step_seconds, seconds / 2)
        affordable = min(for_updates / update_seconds, budget.updates or np.inf)
        ratio = min(max(ratio, 1), _power_of_two(budget.env_steps / affordable, np.ceil))
    # From scarce steps, a body that can fall learns more with fewer and smaller updates.
    is_wide, can_fall = shape.width > shape.actor_width, task.terminates and not (task.discrete or task.sparse)
    is_steady = is_wide and can_fall and not task.goals and most_steps >= _STEPS_TO_BE_STEADY
    if is_wide:
        ratio = max(ratio, 1 if is_steady else _FEWEST_STEPS_IF_WIDE)

    steps = min(budget.env_steps or np.inf, (budget.updates or np.inf) * ratio)
    if is_timed:
        learning, stepping = update_seconds / ratio / places, step_seconds
        steps = min(steps, seconds / (max(learning, stepping) if has_own_cores else learning + stepping))
    numbers = {"members": 8, "survivors": places, "steps": steps, "updates": steps / places / ratio, **shape._asdict()}
    numbers |= _rounds(task, steps / places, ratio) | _scoring(task, steps, is_exact=steps == budget.env_steps)
    numbers["steady"] = is_steady
    at_once = numbers["members"] * numbers["num_envs"] * max(_CYCLE, numbers["random_steps"])
    numbers["buffer_size"] = max(tidy(min(1e6, 1e8 / task.obs_dim)), at_once)
    critics = "Two critics" if shape.critics > 1 else "One critic"
    reasons = [
        f"A step takes about {1e3 * task.step_seconds:.2g} ms, and gets {1 / ratio:g} update(s).",
        f"{critics} {shape.width} wide, and batches of {shape.batch_size}, for about {steps:,.0f} steps.",
    ]
    scoring = task.horizon * (numbers["test_episodes"] + all_baseline_episodes(numbers["test_episodes"], True))
    if scoring > _SCORING[0] * steps:
        reasons.append(f"As episodes are long, the baselines and the test take up to {scoring:,} of those steps.")
    return numbers, reasons


def _shape(task: TaskFacts, hardware: Hardware, seconds: float, most_steps: float) -> _Shape:
    """Wide critics learn more from a step, and less in a second. So they need time for an update on every step."""
    critics = 2 if task.terminates or task.discrete or (task.goals and task.sparse) else 1
    if hardware.accelerator:
        return _Shape(256, 256, 256, critics)
    if task.obs_dim + task.action_dim <= _SMALL_TASK:
        return _Shape(64, 64, 128, critics)
    wide = _Shape(_WIDE, 128, 128, critics)
    needed = wide.seconds(task, hardware) * most_steps / seconds  # as a share of the time
    width, other = (_WIDE, _NARROW) if needed <= 1 else (_NARROW, _WIDE)
    is_close = 1 / _CLOSE_CALL < needed < _CLOSE_CALL
    return wide._replace(width=width, other_width=other if is_close else 0)


def _power_of_two(steps_per_update: float, rounding: Any) -> float:
    return float(2 ** rounding(np.log2(np.clip(steps_per_update, *_STEPS_PER_UPDATE))))


def _rounds(task: TaskFacts, steps: float, ratio: float) -> dict[str, int]:
    """For a member's `steps`. Where it can, a round lasts a whole episode, so that each has a fitness of its own."""
    episodes = steps / task.horizon
    num_envs = next((count for count in (8, 4, 2) if episodes >= 35 * count), 1)
    num_envs = max(num_envs, math.ceil(ratio), 4 if task.limits else 1)  # with 4, one shows the costs with no noise
    each = steps / num_envs
    per_round = min(max(task.horizon, tidy(each / _ROUNDS[1])), each / _ROUNDS[0])
    per_round = _CYCLE * math.ceil(per_round / _CYCLE) if per_round >= _CYCLE else max(int(per_round), 1)
    at_random = 4 * task.horizon if task.sparse else min(_RANDOM_EPISODES * task.horizon, _RANDOM_STEPS) / num_envs
    return {
        "num_envs": num_envs,
        "updates_per_step": int(num_envs / ratio),
        "updates_per_round": per_round * int(num_envs / ratio),
        "random_steps": max(int(min(at_random, each * _RANDOM_SHARE)), 1),
    }


def _scoring(task: TaskFacts, steps: float, is_exact: bool) -> dict[str, Any]:
    """The episodes that teach nothing: the baselines', the play-off's and the test's."""
    episodes = steps * _SCORING[0 if is_exact else 1] / task.horizon
    if task.limits:
        test = int(np.clip(episodes * _FOR_LIMITS[0 if is_exact else 1], *TESTED_FOR_LIMITS))
        return {"test_episodes": test, "episodes": 1, "winner": "playoff"}
    fewest = np.clip(steps / task.horizon / 5, 2, _FEWEST_TESTED)
    test = int(np.clip(episodes / 5, fewest, 30))
    left = episodes - test - all_baseline_episodes(test, in_training=True)
    each = int(min(left / IN_A_PLAYOFF, 30))
    return {"test_episodes": test, "episodes": max(each, 1), "winner": "playoff" if each >= 2 else "last"}
