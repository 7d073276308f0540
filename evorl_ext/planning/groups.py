"""One plan for a user's groups, from the plan that each group's agent would get alone."""

from collections.abc import Callable
from typing import Any

from evorl_ext.config.groups import MAY_DIFFER
from evorl_ext.config.layers import section_of
from evorl_ext.errors import InputError

Plan = dict[str, Any]


def with_groups(given: dict[str, Any], plan_for: Callable[[Any], Plan]) -> Plan:
    """`given` holds the user's keys. `plan_for` takes an agent's name, or None for whichever suits the task."""
    named = section_of(given, "agent").get("name")
    plans: dict[str, Plan] = {
        name: plan_for(section_of(group, "agent").get("name", named))
        for name, group in section_of(given, "groups").items()
    }
    if not all("pbt" in plan and "agent" in plan for plan in plans.values()):
        raise InputError("groups: each needs an agent that learns by gradients, and a recipe with agent and pbt.")
    whole = plan_for(named) if named else next(iter(plans.values()))
    space, online, groups = Plan(), Plan(), Plan()
    for name, plan in plans.items():
        space, online = section_of(plan["pbt"], "space") | space, section_of(plan, "online") | online
        is_like_the_run = plan["agent"]["name"] == whole["agent"]["name"]
        groups[name] = {} if is_like_the_run else _own_keys(plan, given)
    pbt = section_of(whole, "pbt") | {"space": space, "starts": _starts_in_turn(plans)}
    return whole | {"online": online | section_of(whole, "online"), "pbt": pbt, "groups": groups}


def _own_keys(plan: Plan, given: dict[str, Any]) -> Plan:
    """What a group's plan sets, except for what the user sets or varies for the whole run."""
    pbt = section_of(given, "pbt")
    taken = {*section_of(given, "agent"), *section_of(given, "online"), *section_of(given.get("grid"), "values")}
    taken = (taken | {*section_of(pbt, "space"), *section_of(pbt, "schedule")}) - {"name"}
    keys = {
        "agent": {key: value for key, value in plan["agent"].items() if key not in taken},
        "online": {key: value for key, value in section_of(plan, "online").items() if key in {*MAY_DIFFER} - taken},
    }
    if "updates_per_round" in plan["pbt"] and "updates_per_round" not in pbt:
        keys["updates_per_round"] = plan["pbt"]["updates_per_round"]
    return keys


def _starts_in_turn(plans: dict[str, Plan]) -> list[dict[str, Any]]:
    """Each group's first start, then each one's second, and so on."""
    starts = {name: plan["pbt"].get("starts") or [{}] for name, plan in plans.items()}
    longest = max(map(len, starts.values()))
    return [{"group": name} | sets[turn % len(sets)] for turn in range(longest) for name, sets in starts.items()]
