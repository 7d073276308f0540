"""Sizes SAC and PPO for an accelerator and a compiled simulator, where more environments are nearly free."""

from typing import Any, NamedTuple

import numpy as np

from evorl_ext.buffers.size import row_bytes
from evorl_ext.config.sections import BudgetConfig
from evorl_ext.planning.fixed import Sizes, rows_at_once
from evorl_ext.planning.probes import BATCH, Probes, powers_of_two
from evorl_ext.planning.sizes import Hardware, TaskFacts, epochs_for, for_a_race, random_steps, tidy, working_seconds

_SLOWER_STEP = 2.0  # what more environments may cost, against a step of a few
_SCORING = 4  # a round lasts up to so many episodes' steps, beside which scoring one costs little
_STEPS_PER_UPDATE = 50  # about, for the purpose of sizing a population by a budget of steps
_SHORTEST_EPISODE = 100  # steps, for sizing a round, as it also costs a visit to the host

_MOST_SAC_ENVS, _UPDATES_PER_STEP = 1024, (2, 16)
_LARGE_BATCH = 2048  # FlashSAC's, for GPU simulators
_SLOWER_UPDATE = 2.0  # what the large batch may cost
_ENVS_FOR_LARGE_BATCH = 256
_FEW_ENVS = 16  # below which a round gets shorter instead
_FEWEST_EPISODES = 20  # that a survivor's environment plays, if fewer updates a step can bring that about
_FEWEST_UPDATES = 200_000  # that a budget of steps should give, if fewer environments can bring that about
_BUFFER_BYTES, _BUFFER_SHARE = 2**31, 0.25  # on a device: a larger one is slow to save. And of its memory

_MOST_PPO_ENVS, _ROLLOUT_STEPS, _MINIBATCHES = 4096, 32, 8
_FEWEST_ROLLOUTS = 100  # in the run, for each member
_ROLLOUT_SHARE = 0.1  # of the memory, for all members' rollouts


class _Run(NamedTuple):
    """What both kinds of agent are sized from."""

    task: TaskFacts
    hardware: Hardware
    budget: BudgetConfig
    probes: Probes
    members: int
    survivors: int
    fixed: Sizes

    @property
    def on_a_device(self) -> int:
        """Of the survivors, who take most of the time."""
        return -(-self.survivors // self.hardware.devices)

    def env_counts(self, least: int, most: int) -> list[int]:
        """To try, from the largest."""
        return [self.fixed["num_envs"]] if "num_envs" in self.fixed else powers_of_two(least, most)[::-1]

    def step_seconds(self, num_envs: int) -> float:
        return self.probes.step_seconds(self.on_a_device * num_envs)

    def update_seconds(self, batch_size: int) -> float:
        return self.probes.update_seconds(self.on_a_device, batch_size) * self.task.update_cost

    @property
    def steps(self) -> float:
        return self.budget.env_steps or np.inf

    def updates(self, seconds_each: float, steps_each: float) -> float:
        """In the whole run, if each comes with so many steps, and takes a survivor so long with them."""
        by_the_clock = self.survivors * working_seconds(self.budget) / seconds_each
        return min(self.budget.updates or np.inf, by_the_clock, self.steps / steps_each)

    def race(self, updates: float, updates_per_step: float) -> dict[str, Any]:
        longest = _SCORING * max(self.task.horizon, _SHORTEST_EPISODE) * updates_per_step
        numbers = for_a_race(self.task, self.hardware, self.budget, updates, longest_round=longest)
        return numbers | {"members": self.members, "survivors": self.survivors}


def suits_parallel(sizing: str | None, hardware: Hardware) -> bool:
    return sizing in ("replay", "rollout") and hardware.probes is not None and bool(hardware.probes.by_envs)


def has_free_steps(hardware: Hardware) -> bool:
    """Whether a thousand environments cost little more than one."""
    probes = hardware.probes
    return probes is not None and probes.step_seconds(_MOST_SAC_ENVS) <= _SLOWER_STEP * probes.step_seconds(1)


def in_parallel(
    sizing: str | None, task: TaskFacts, hardware: Hardware, budget: BudgetConfig, fixed: Sizes
) -> tuple[dict[str, Any], list[str]]:
    """The numbers that a recipe's formulas can name, and reasons for them."""
    assert hardware.probes is not None
    updates = min(hardware.updates_within(budget, task.update_cost), (budget.env_steps or np.inf) / _STEPS_PER_UPDATE)
    members, survivors = hardware.places(budget, updates)
    members = fixed.get("members", members)
    survivors = fixed.get("survivors", min(survivors, max(members // 2, 1)))
    run = _Run(task, hardware, budget, hardware.probes, members, survivors, fixed)
    numbers = _for_replay(run) if sizing == "replay" else _for_rollouts(run)
    envs, batch = numbers["num_envs"], numbers["batch_size"]
    reason = (
        f"Each member has {envs:,} environments and batches of {batch:,}. On this device a step then takes about "
        f"{1e3 * run.step_seconds(envs):.2g} ms, and an update {1e3 * run.update_seconds(batch):.2g} ms."
    )
    return numbers, [reason]


def _for_replay(run: _Run) -> dict[str, Any]:
    """The most environments that are nearly free, and of which the buffer holds a round that lasts an episode."""
    room = run.fixed.get("buffer_size", _buffer_room(run))
    affordable = max(_SLOWER_STEP * run.step_seconds(1), run.update_seconds(BATCH))
    for num_envs in run.env_counts(2, _MOST_SAC_ENVS):
        numbers = _replay_with(run, num_envs)
        per_step, steps_that_fit = numbers["updates_per_step"], max(room // (run.members * num_envs), 1)
        wanted = min(numbers["updates_per_round"] // per_step, run.task.horizon)
        fits = steps_that_fit >= wanted or num_envs <= _FEW_ENVS
        leaves_updates = run.steps / num_envs * per_step >= _FEWEST_UPDATES
        if run.step_seconds(num_envs) <= affordable and fits and leaves_updates:
            break
    numbers["updates_per_round"] = min(numbers["updates_per_round"], per_step * steps_that_fit)
    numbers["random_steps"] = min(numbers["random_steps"], steps_that_fit)
    in_all = rows_at_once(numbers) + numbers["updates"] * num_envs / per_step
    return numbers | {"buffer_size": int(min(room, in_all)) // run.members * run.members}


def _buffer_room(run: _Run) -> int:
    """In rows. Only devices that share the members evenly can split a buffer."""
    task, devices = run.task, run.hardware.devices
    shards = devices if run.members % devices == 0 else 1
    each = min(_BUFFER_BYTES, _BUFFER_SHARE * run.probes.memory)
    return int(shards * each / row_bytes(task.obs_dim, task.action_dim, task.image_size))


def _replay_with(run: _Run, num_envs: int) -> dict[str, Any]:
    is_large_cheap = run.update_seconds(_LARGE_BATCH) <= _SLOWER_UPDATE * run.update_seconds(BATCH)
    batch_size = _LARGE_BATCH if is_large_cheap and num_envs >= _ENVS_FOR_LARGE_BATCH else BATCH
    batch_size = run.fixed.get("batch_size", batch_size)
    step, update = run.step_seconds(num_envs), run.update_seconds(batch_size)
    fewest, most = _UPDATES_PER_STEP
    of_a_survivor = run.updates(2 * update, num_envs / fewest) / run.survivors
    for_episodes = of_a_survivor / (_FEWEST_EPISODES * run.task.horizon)
    # Learning gets up to as much time as stepping does.
    per_step = run.fixed.get("updates_per_step", powers_of_two(fewest, min(most, step / update, for_episodes))[-1])
    numbers = run.race(run.updates(update + step / per_step, num_envs / per_step), per_step)
    return numbers | {
        "updates_per_round": per_step * max(numbers["updates_per_round"] // per_step, 1),
        "num_envs": num_envs,
        "updates_per_step": per_step,
        "batch_size": batch_size,
        "random_steps": random_steps(run.task, run.steps, run.members * num_envs),
    }


def _for_rollouts(run: _Run) -> dict[str, Any]:
    """The most environments that are nearly free, that fit, and that leave the budget enough rollouts."""
    epochs = epochs_for(run.task)
    each_bytes = 8 * run.task.obs_dim * _ROLLOUT_STEPS * run.members / run.hardware.devices
    for num_envs in run.env_counts(16, _MOST_PPO_ENVS):
        batch_size = run.fixed.get("batch_size", num_envs * _ROLLOUT_STEPS // _MINIBATCHES)
        per_rollout = epochs * max(num_envs * _ROLLOUT_STEPS // batch_size, 1)
        seconds = _ROLLOUT_STEPS * run.step_seconds(num_envs) + per_rollout * run.update_seconds(batch_size)
        is_cheap = run.step_seconds(num_envs) <= _SLOWER_STEP * run.step_seconds(1)
        fits = num_envs * each_bytes <= _ROLLOUT_SHARE * run.probes.memory
        updates = run.updates(seconds / per_rollout, steps_each=batch_size / epochs)
        # A budget of updates gives as many rollouts with any number of environments.
        wanted = min(_FEWEST_ROLLOUTS * per_rollout * run.members, run.budget.updates or np.inf)
        if is_cheap and fits and updates >= wanted:
            break
    numbers = run.race(updates, per_rollout / _ROLLOUT_STEPS)
    numbers["updates_per_round"] = per_rollout * tidy(numbers["updates_per_round"] / per_rollout)
    return numbers | {"num_envs": num_envs, "rollout_steps": _ROLLOUT_STEPS, "batch_size": batch_size, "epochs": epochs}
