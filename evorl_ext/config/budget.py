"""Turns a budget into a number of rounds."""

import bisect
import math
from typing import Any, TypeVar

from evorl_ext.config.run import RunConfig
from evorl_ext.errors import InputError
from evorl_ext.schema import INT32_MAX

Config = TypeVar("Config", bound=RunConfig)
_FEWEST_MINUTES = 0.1  # importing and tracing take about that long, even when everything is compiled


def cost(config: RunConfig, limit: str, rounds: int) -> float | None:
    """What `rounds` spend, in the units of `budget.<limit>`; None until that has been measured."""
    if limit == "updates":
        return config.updates(config.turns(rounds))
    if limit == "env_steps":
        return steps_in(config, config.turns(rounds))
    measured, rungs = config.budget.measured, config.rungs(rounds)
    if measured.start_seconds is None or len(measured.round_seconds) != len(rungs):
        return None
    seconds = sum(each * count for each, (_, count) in zip(measured.round_seconds, rungs, strict=True))
    return (measured.start_seconds + seconds) / 60


def steps_in(config: RunConfig, turns: int) -> Any:
    """Those that a budget counts, or None. On the host, each scoring episode counts too, at its time limit."""
    steps, measured = config.env_steps(turns), config.budget.measured
    if steps is None or not measured.on_host:
        return steps
    return steps + (measured.episode_steps or 0) * config.scoring_episodes(turns)


def is_planned(config: RunConfig) -> bool:
    return all(cost(config, limit, 1) is not None for limit in config.budget.limits)


def within_budget(config: Config) -> Config:
    """With the most rounds that every limit allows. A limit that awaits a measurement is passed over."""
    if (minutes := config.budget.minutes) is not None and minutes < _FEWEST_MINUTES:
        raise InputError(
            f"budget.minutes is {minutes:g}, and a run takes longer than that to start. The smallest budget is "
            f"{_FEWEST_MINUTES:g}, and about 1 with nothing compiled yet."
        )
    most = INT32_MAX // max(config.updates(1), config.population.size)  # counts are 32 bits wide
    allowed = []
    for limit, amount in config.budget.limits.items():
        if (least := cost(config, limit, 1)) is None:
            continue
        if least > amount:
            smallest = math.ceil(least * 11) / 10 if limit == "minutes" else least  # the next start may be slower
            raise InputError(
                f"budget.{limit} is {amount:.12g}, which is too small for one round. The smallest budget is "
                f"{smallest:.12g}; a lower population.size needs less."
            )
        allowed.append(bisect.bisect_right(range(1, most + 1), amount, key=lambda n: cost(config, limit, n) or 0))
    if not config.budget.limits:
        return config
    each = config.rounds_per_call
    rounds = min(allowed) if is_planned(config) else each
    return config.with_rounds(rounds - rounds % each if rounds > 20 * each else rounds)  # whole calls, at little loss


def counting_steps(config: Config, max_steps: int, on_host: bool) -> Config:
    """Planned again, now that the simulator is known."""
    if config.budget.env_steps is None:
        return config
    return with_measured(config, episode_steps=max_steps, on_host=on_host)


def with_measured(config: Config, **measured: Any) -> Config:
    budget = config.budget.model_copy(update={"measured": config.budget.measured.model_copy(update=measured)})
    return within_budget(config.model_copy(update={"budget": budget}))
