"""Which keys may differ when a run is resumed, and which schedules follow its new length."""

from collections.abc import Iterator, Mapping
from typing import Any

from evorl_ext.config.budget import is_planned
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.errors import InputError

_FREE = (
    "budget",
    "compare_with",
    "description",
    "checkpoint",
    "data.path",
    "env_options.timeout",
    "env_options.workers",
    "evolution.generations",
    "evolution.generations_per_call",
    "fitness.test_episodes",
    "log",
    "pbt.ramp_updates",
    "pbt.rounds",
    "population.devices",
    "population.layout",
    "stop",
)
_SHAPES: tuple[str, ...] = ("size", "sizes", "num_bins", "num_envs", "network", "critic", "hide_obs", "strategy")
_SHAPES += ("name", "_transfer", "memory", "encoder", "rollout_steps", "privileged", "history")
_ANEW = " With start_from=DIR, that one begins from this run's winner."


def changes(before: RunConfig, after: RunConfig) -> dict[str, tuple[Any, Any]]:
    """Each key that differs, with both values. Raises `InputError` for one that may not."""
    old, new = dict(leaves(before.resolved())), dict(leaves(after.resolved()))
    changed = {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}
    # metrics.jsonl records these in every round, so the record stays true.
    fixed = []
    if isinstance(before, PBTRunConfig):
        names = [name for name in (*before.fixed(), *before.run_length) if name != "algorithm"]  # that picks the groups
        fixed = [
            f"{agent}.{name}" for agent in ("agent", *(f"groups.{g}.agent" for g in before.groups)) for name in names
        ]
    for key, (was, now) in changed.items():
        swaps_data = key == "data.path" and None in (was, now)  # a file for collected episodes, or the reverse
        reshapes_rows = key.endswith("agent.hindsight") and 0 in (was, now) and None not in (was, now)
        if (
            swaps_data
            or reshapes_rows
            or (key not in fixed and not any(key == free or key.startswith(f"{free}.") for free in _FREE))
        ):
            if key.startswith("pbt.space.") and f"agent.{(name := key.split('.')[2])}" in changed:
                raise InputError(
                    f"{name} cannot move into or out of pbt.space when a run is resumed: train a new one for it."
                )
            anew = _ANEW if key.startswith(("agent", "groups", "env", "data", "online")) else ""
            why = "That changes a shape" if key.endswith(_SHAPES) else "That would make it another run"
            raise InputError(
                f"{key} is {was!r} in this run, and cannot become {now!r}. {why}: train a new one for it.{anew} "
                "A resumed run can change its length, its devices and its fixed hyperparameters."
            )
    return changed


def same_agent(before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    """On unchecked configs, as another agent would first refuse this one's keys."""
    if isinstance(agent := after["agent"], Mapping) and (was := before["agent"].get("name")) != agent.get("name"):
        raise InputError(
            f"agent.name is {was!r} in this run, and cannot become {agent.get('name')!r}. That changes a shape: "
            f"train a new one for it.{_ANEW}"
        )


def leaves(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def schedules_to_stretch(before: RunConfig, after: RunConfig) -> list[str]:
    """The keys of the schedules that lasted as long as the run did, if it is now longer.

    Raises `InputError` if a rate would stay at 0 in all that is added.
    """
    if not (isinstance(before, PBTRunConfig) and isinstance(after, PBTRunConfig) and is_planned(before)):
        return []
    if is_planned(after) and after.rounds <= before.rounds:
        return []
    keys = []
    for group_name, group in after.all_groups.items():
        earlier = before.all_groups.get(group_name, group)
        length = before.rounds * earlier.updates_per_round
        section = f"groups.{group_name}.agent" if after.groups else "agent"
        for name in group.agent.run_length_names():
            steps, ends_at = getattr(group.agent, name), group.agent.DECLARED[name].ends_at
            if steps is None or name in after.varied:
                continue
            last_rates = [] if ends_at is None else [ends_at]
            if isinstance(ends_at, str):
                last_rates = list(after.possible(group_name)[ends_at])
            if None in last_rates:  # the agent's own choice, at which it goes on learning
                continue
            if steps == length == getattr(earlier.agent, name):
                keys.append(f"{section}.{name}")
            elif steps <= length and last_rates and not any(last_rates):
                raise InputError(
                    f"{section}.{name} is {steps:,}, so the learning rate is 0 in all the updates that would be "
                    f"added, and the policy would not change. Add {section}.{name}=null to stretch it over the new "
                    "length."
                )
    return keys
