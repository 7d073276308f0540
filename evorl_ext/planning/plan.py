"""Chooses the recipe for a task, and lays the user's own keys over it."""

import itertools
from dataclasses import replace
from typing import Any

from evorl_ext.config.layers import AUTO, Overrides, Source, stack
from evorl_ext.config.limits import check_limits
from evorl_ext.config.load import load_config
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.config.sections import BudgetConfig
from evorl_ext.errors import InputError
from evorl_ext.planning.evolution import evolution_plan
from evorl_ext.planning.facts import DEFAULT_MINUTES, Hardware, Plan, TaskFacts
from evorl_ext.planning.fine_tune import fine_tune_plan
from evorl_ext.planning.offline import offline_plan
from evorl_ext.planning.on_policy import on_policy_plan
from evorl_ext.planning.online import online_plan
from evorl_ext.validation import validate

_MINUTES_ON_A_LOG = 4  # its estimates cannot tell finer gains apart


def asks_for_a_plan(source: Source, overrides: Overrides) -> bool:
    return AUTO in stack(source, overrides)[0]


def draft(source: Source, overrides: Overrides) -> tuple[RunConfig, list[str]]:
    """The config and its notes. For `auto`, it is planned for a stand-in task: enough to refuse bad keys."""
    if not asks_for_a_plan(source, overrides):
        return load_config(source, overrides)
    # A key may be for one kind of task alone, so it is wrong only if it is wrong for all.
    refusals = []
    for sparse, actions in itertools.product((False, True), ("continuous", "discrete", "multi-discrete")):
        try:
            return plan(source, overrides, TaskFacts(actions=actions, sparse=sparse), Hardware())
        except InputError as error:
            refusals.append(error)
    raise refusals[0]


def plan(source: Source, overrides: Overrides, task: TaskFacts, hardware: Hardware) -> tuple[RunConfig, list[str]]:
    """The whole config, and the plan in words."""
    given = stack(source, overrides)[0]
    check_limits(given)
    budget = validate(BudgetConfig, given.get("budget", {}), "budget")
    recipe, reasons = _recipe(given, task, hardware, budget)
    if given.get("start_from") and "pbt" in recipe and recipe["pbt"]["starts"][0].get("peak_lr"):
        for start in recipe["pbt"]["starts"]:  # a large step would undo what it begins with
            start["peak_lr"] /= 3
        if "novelty" in recipe["pbt"]["space"]:  # it may have found the reward already
            recipe["pbt"]["starts"][0]["novelty"] = 0.0
    if task.lag and "history" not in _section(given, "data") and not given.get("start_from"):
        recipe["data"]["history"] = task.lag
        reasons.append(f"Readings lag, so the policy also sees the last {task.lag} step(s). data.history changes that.")
    if task.image_size and "agent" in recipe and recipe["agent"].get("name") != "rnn":
        reasons.append("Images pass through a convolutional encoder.")
    sets_length = budget.limits or "rounds" in _section(given, "pbt") or "generations" in _section(given, "evolution")
    if not sets_length:
        minutes = DEFAULT_MINUTES if task.simulator else _MINUTES_ON_A_LOG
        recipe["budget"] = {"minutes": minutes}
        reasons.append(f"No budget was given, so it takes about {minutes} minutes. budget.minutes changes that.")
    config, notes = load_config(source, overrides, recipe)
    if isinstance(config, PBTRunConfig) and config.race.survivors and len(rungs := config.rungs(1)) > 1:
        sizes = ", ".join(str(size) for size, _ in rungs)
        reasons.insert(1, f"A race of {sizes} members. {_first_cut(config, task)}")
    actions = f"{task.action_dim} {task.actions} action(s)"
    if task.options:
        actions = f"a choice among {' x '.join(map(str, task.options))} actions"
    data = f", {task.transitions:,} transitions" if task.transitions else ""
    return config, ["\n  ".join([f"Plan, for {task.obs_dim} observation(s), {actions}{data}:", *reasons]), *notes]


def _first_cut(config: PBTRunConfig, task: TaskFacts) -> str:
    if config.fitness.function:
        return "The baselines say nothing of fitness.function, so the cuts go by the budget alone."
    if task.simulator is None or config.fitness.method == "fqe":
        return "If models of the task can be trusted, nobody is cut until one of them beats the log."
    return "Nobody is cut until one of them beats the baselines."


def _section(given: dict[str, Any], name: str) -> dict[str, Any]:
    return own if isinstance(own := given.get(name), dict) else {}


def _recipe(given: dict[str, Any], task: TaskFacts, hardware: Hardware, budget: BudgetConfig) -> Plan:
    data, name, env = _section(given, "data"), _section(given, "agent").get("name"), given.get("env", "auto")
    has_data = data.get("path") is not None or data.get("collect_episodes") is not None
    # A budget of steps asks for some to be taken.
    acts = _experience(name) == "replay" if name else budget.env_steps is not None and env not in (None, "auto")
    if has_data and task.transitions is None:  # a stand-in's
        task = replace(task, transitions=0)
    if has_data and _section(given, "online").get("fine_tune"):
        cloning = _section(_section(_section(given, "pbt"), "space"), "actor_bc").get("high")
        recipe = fine_tune_plan(task, hardware, budget, _section(given, "agent").get("algorithm", name), cloning)
    elif has_data:
        recipe = (online_plan if acts else offline_plan)(task, hardware, budget)
    elif env in (None, "auto"):
        raise InputError("auto needs a task. Add a simulator, as in env=gymnax:Pendulum-v1, or data.path=FILE.")
    elif name == "rnn" or "evolution" in given:
        return evolution_plan(task, hardware, budget)
    elif why := _why_on_policy(_section(given, "agent"), task):
        recipe = on_policy_plan(task, hardware, budget, why)
    else:
        recipe = online_plan(task, hardware, budget)
    return recipe if name in (None, recipe.config["agent"]["name"]) else _for_agent(recipe, name)


def _experience(name: str) -> str | None:
    from evorl_ext.config.agent_classes import agent_config  # it imports JAX

    return None if name == "rnn" else agent_config(name).NEEDS.experience


def _why_on_policy(agent: dict[str, Any], task: TaskFacts) -> str | None:
    """None where SAC is the better choice."""
    if (name := agent.get("name")) is not None:
        return "agent.name says" if _experience(name) == "rollout" else None
    if "memory" in agent:
        return "agent.memory is set"
    if task.hides_state:
        return "earlier observations say much that the last one does not, so a policy would stall without a memory"
    if task.actions == "multi-discrete":
        return "the actions are multi-discrete"
    if task.image_size and task.simulator != "host":
        return "an update on images costs as much as many steps"
    return None


def _for_agent(recipe: Plan, name: str) -> Plan:
    """What applies of it to the agent that the user names."""
    from evorl_ext.config.agent_classes import agent_config  # it imports JAX

    config, known = recipe.config, set(agent_config(name).model_fields)
    known |= {"discount_g"} if "discount" in known else set()

    def own(values: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if key in known}

    starts = config["pbt"]["starts"]
    starts = [start for start in starts if start.get("algorithm") == name] or starts
    pbt = config["pbt"] | {"space": own(config["pbt"]["space"]), "starts": list(map(own, starts))}
    return Plan(
        config | {"agent": own(config["agent"]), "pbt": pbt}, [f"{name}, as agent.name says.", *recipe.reasons[1:]]
    )
