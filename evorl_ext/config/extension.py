"""Makes a run's schedules follow its new length when it is extended."""

from evorl_ext.config.budget import is_planned
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.errors import InputError


def schedules_to_stretch(before: RunConfig, after: RunConfig) -> list[str]:
    """The keys of the schedules that lasted as long as the run did, if it is now longer.

    Raises `InputError` if a rate would stay at 0 in all that is added.
    """
    if not (isinstance(before, PBTRunConfig) and isinstance(after, PBTRunConfig) and is_planned(before)):
        return []
    length = before.pbt.updates
    if is_planned(after) and after.pbt.updates <= length:
        return []
    keys = []
    for name in after.agent.run_length_names():
        steps = getattr(after.agent, name)
        if steps is None or name in after.varied:
            continue
        last_rates = _last_rates(after, name)
        if None in last_rates:  # the agent's own choice, at which it goes on learning
            continue
        if steps == length == getattr(before.agent, name):
            keys.append(f"agent.{name}")
        elif steps <= length and last_rates and not any(last_rates):
            raise InputError(
                f"agent.{name} is {steps:,}, so the learning rate is 0 in all the updates that would be added, and the "
                f"policy would not change. Add agent.{name}=null to stretch it over the new length."
            )
    return keys


def _last_rates(config: PBTRunConfig, name: str) -> list[float | None]:
    """Those that members can have at the schedule's end; none if the agent does not say."""
    ends_at = config.agent.DECLARED[name].ends_at
    if isinstance(ends_at, str):
        return list(config.possible()[ends_at])
    return [] if ends_at is None else [ends_at]
