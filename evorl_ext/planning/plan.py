"""Chooses the recipe for a task, and lays the user's own keys over it."""

import functools
import itertools
from dataclasses import replace
from typing import Any

from evorl_ext.config import yaml_text
from evorl_ext.config.agents import agent_config
from evorl_ext.config.checks import MOST_FOR_PB2
from evorl_ext.config.groups import online_keys
from evorl_ext.config.layers import AUTO, CONFIGS, Overrides, Source, recipe_in, section_of, stack
from evorl_ext.config.resolve import check_limits, resolve
from evorl_ext.config.reward import RewardConfig, without_nulls
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.config.sections import BudgetConfig
from evorl_ext.errors import InputError
from evorl_ext.planning.fixed import fixed_sizes, with_room
from evorl_ext.planning.groups import with_groups
from evorl_ext.planning.host import for_the_host
from evorl_ext.planning.parallel import has_free_steps, in_parallel, suits_parallel
from evorl_ext.planning.recipe import Recipe, filled
from evorl_ext.planning.sizes import DEFAULT_MINUTES, Hardware, TaskFacts, sizes
from evorl_ext.planning.weights import for_weights
from evorl_ext.validation import validate

RECIPES = CONFIGS / "recipes"
_FACTS = (
    "obs_dim",
    "action_dim",
    "horizon",
    "discrete",
    "sparse",
    "hides_state",
    "reward_size",
    "terminates",
    "pays_to_survive",
    "base_reward",
    "sparse_inputs",
    "searched_weights",
    "limits",
    "goals",
)
_SLOW_STEP, _VERY_SLOW_STEP = 2e-4, 1e-3  # seconds of a step, from which PPO would take too many
_MOST_OPTIONS = 16  # for SAC, which values each of them in an update
_MINUTES_ON_A_LOG = 4  # its estimates cannot tell finer gains apart
# Of the budget. On a dataset, cloning leads early and then stands still, while the others catch up unseen.
_PATIENCE, _PATIENCE_WITH_DATA = 0.15, 0.35


def draft(source: Source, overrides: Overrides) -> tuple[RunConfig, list[str]]:
    """The config and its notes. For `auto`, it is planned for a stand-in task: enough to refuse bad keys."""
    if recipe_in(source) is None:
        return resolve(source, overrides)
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
    budget, data = validate(BudgetConfig, given.get("budget", {}), "budget"), section_of(given, "data")
    if task.transitions is None and (data.get("path") is not None or data.get("collect_episodes") is not None):
        task = replace(task, transitions=0)  # a stand-in's, or one that is yet to be collected
    task = replace(
        task, searched_weights=_searched_weights(given), limits=len(without_nulls(section_of(given, "limits")))
    )
    for_agent = functools.partial(_from_recipe, recipe_in(source), given, task, hardware, budget)
    planned, who, reasons, recipe_name = for_agent(section_of(given, "agent").get("name"))
    if section_of(given, "groups"):
        planned = with_groups(given, lambda agent: for_agent(agent)[0])
    elif why := _why_both_race(recipe_name, given, task, hardware, budget):
        with_both = given | {"groups": {name: {"agent": {"name": name}} for name in ("sac", "ppo")}}
        for_group = functools.partial(_from_recipe, True, with_both, task, hardware, budget)
        _, who, reasons, recipe_name = for_group("sac")
        planned = with_groups(with_both, lambda agent: for_group(agent)[0])
        reasons.insert(0, f"{why} races too; agent.name picks one. These are SAC's sizes:")
    if task.searched_weights and "race" in planned:
        planned = for_weights(planned, task.searched_weights)
        reasons.append("Members begin alike but for their rewards: each of the first leaves one term out.")
    if section_of(given, "pbt").get("explore") == "pb2" and "population" in planned:
        planned["population"]["size"] = min(planned["population"]["size"], MOST_FOR_PB2)
    if task.lag and "history" not in data and not given.get("start_from"):
        planned.setdefault("data", {})["history"] = task.lag
        reasons.append(f"Readings lag, so the policy also sees the last {task.lag} step(s). data.history changes that.")
    if section_of(given, "agent").get("privileged"):
        reasons.append("Only the critics read the parts that agent.privileged names.")
    if task.image_size and "evolution" not in planned:
        reasons.append("Images pass through a convolutional encoder.")
    if not (budget.limits or "rounds" in section_of(given, "pbt") or "generations" in section_of(given, "evolution")):
        minutes = DEFAULT_MINUTES if task.simulator else _MINUTES_ON_A_LOG
        planned["budget"] = {"minutes": minutes}
        length = f"takes about {minutes} minutes"
        if task.simulator and _ranks_by_returns(given):
            planned["stop"] = {"patience": _PATIENCE_WITH_DATA if task.transitions is not None else _PATIENCE}
            length = f"ends once it has stopped improving, or after about {minutes} minutes"
        reasons.append(f"No budget was given, so it {length}. budget.minutes changes that.")
    if section_of(given, "pbt").get("scheduler"):  # it takes the race's place
        planned.pop("race", None)

    config, notes = resolve(source, overrides, planned)
    if isinstance(config, PBTRunConfig) and config.groups and (section_of(given, "groups") or not config.is_challenge):
        who = [f"Members take these groups in turn, each as its agent's recipe says: {', '.join(config.groups)}."]
    if isinstance(config, PBTRunConfig) and len(rungs := config.rungs(1)) > 1:
        who.append(f"A race of {', '.join(str(size) for size, _ in rungs)} members. {_first_cut(config, task)}")
    if config.is_challenge and config.population.size > 1:
        who.append(_challenge(config.population.size, places=config.rungs(1)[0][0]))
    if recipe_name:
        reasons.append(f"The recipe is {RECIPES / recipe_name}.yaml.")
    actions = f"{task.action_dim} {task.actions} action(s)"
    if task.mixed_options:
        actions = f"{task.action_dim} actions that mix amounts and choices"
    elif task.options:
        actions = f"a choice among {' x '.join(map(str, task.options))} actions"
    transitions = f", {task.transitions:,} transitions" if task.transitions else ""
    heading = f"Plan, for {task.obs_dim} observation(s), {actions}{transitions}:"
    return config, ["\n  ".join([heading, *who, *reasons]), *notes]


def _from_recipe(
    written: Any, given: dict[str, Any], task: TaskFacts, hardware: Hardware, budget: BudgetConfig, agent: Any
) -> tuple[dict[str, Any], list[str], list[str], str]:
    """A config for that agent, or for the one that suits; who trains; the other reasons; and our recipe's name.

    `written` is the user's own recipe, or True.
    """
    recipe_name, reason = _chosen(given, task, budget, agent)
    if written is True:
        written = yaml_text.parse((RECIPES / f"{recipe_name}.yaml").read_bytes(), recipe_name)[AUTO]
    else:
        recipe_name, reason = "", "the recipe says"
    recipe = validate(Recipe, written, AUTO)
    if recipe.sizing == "host":
        numbers, sized = for_the_host(task, hardware, budget)
    elif suits_parallel(recipe.sizing, hardware):
        numbers, sized = in_parallel(recipe.sizing, task, hardware, budget, fixed_sizes(given))
    else:
        numbers, sized = sizes(recipe.sizing, task, hardware, budget)
    if recipe.sizing == "replay":
        numbers = with_room(numbers, fixed_sizes(given))
    planned, reasons = filled(recipe, task, _facts(given, task, hardware) | numbers | {"reason": reason})
    who = reasons[:1]  # a recipe's first reason is for its agent
    if agent not in (None, "rnn", section_of(planned, "agent").get("name")):
        planned, who = _for_agent(planned, agent), [f"{agent}, as agent.name says."]
    return planned, who, [*reasons[1:], *sized], recipe_name


def _facts(given: dict[str, Any], task: TaskFacts, hardware: Hardware) -> dict[str, Any]:
    """What a recipe's formulas can name, beside its sizes."""
    agent = section_of(given, "agent")
    cloning = section_of(section_of(section_of(given, "pbt"), "space"), "actor_bc").get("high")
    return {
        **{name: getattr(task, name) for name in _FACTS},
        "images": task.image_size > 0,
        "has_data": task.transitions is not None,
        "has_simulator": task.simulator is not None,
        "on_host": task.simulator == "host",
        "accelerator": hardware.accelerator,
        "devices": hardware.devices,
        "starts_from_a_run": bool(given.get("start_from")),
        "may_add_groups": _may_add_groups(given, members=3),
        # The user's, or those of the winner that it starts from.
        "has_widths": "hidden_sizes" in agent,
        "algorithm": agent.get("algorithm", agent.get("name")),
        "most_cloning": cloning if isinstance(cloning, int | float) else None,
    }


def _searched_weights(given: dict[str, Any]) -> int:
    reward = validate(RewardConfig, without_nulls(given.get("reward")), "reward")
    return 0 if given.get("grid") else len(reward.searched)


def _may_add_groups(given: dict[str, Any], members: int) -> bool:
    """Whether the user has left room for so many members, and has set no key that may suit only one kind of them."""
    is_shaped = any(given.get(section) for section in ("agent", "online", "pbt", "groups", "grid", "start_from"))
    return not is_shaped and fixed_sizes(given).get("members", members) >= members


def _why_both_race(
    recipe_name: str, given: dict[str, Any], task: TaskFacts, hardware: Hardware, budget: BudgetConfig
) -> str | None:
    """SAC and PPO race only by the clock, as their steps and updates are unlike."""
    is_timed = budget.updates is None and budget.env_steps is None
    if not (recipe_name.startswith("sac") and is_timed and _may_add_groups(given, members=2)):
        return None
    suits_ppo = suits_parallel("rollout", hardware) and task.transitions is None and not task.sparse
    if recipe_name == "sac" and suits_ppo and has_free_steps(hardware):
        return "Steps are nearly free here, so PPO"
    # Where steps are slow, it would take most of them, and learn little.
    if task.hides_state and task.step_seconds < _SLOW_STEP and not given.get("race"):
        return "A short history may not be enough, so PPO with a GRU"
    return None


def _ranks_by_returns(given: dict[str, Any]) -> bool:
    fitness = section_of(given, "fitness")
    is_by_episodes = fitness.get("function") is None and fitness.get("method", "auto") in ("auto", "episodes")
    return is_by_episodes and given.get("env", "auto") is not None


def _first_cut(config: PBTRunConfig, task: TaskFacts) -> str:
    if config.fitness.function:
        return "The baselines say nothing of fitness.function, so the cuts go by the budget alone."
    if task.simulator is None or config.fitness.method == "fqe":
        return "If models of the task can be trusted, nobody is cut until one of them beats the log."
    return "Nobody is cut until one of them beats the baselines."


def _challenge(members: int, places: int) -> str:
    if places == 1:
        return f"Member 0 leads. Whenever the leader stalls, one of the other {members - 1} starts again from it."
    return f"Member 0 leads, and the other {members - 1} take turns to challenge it, {places - 1} at a time."


def _sac_recipe(given: dict[str, Any], task: TaskFacts) -> str:
    """A challenge suits the host, unless the user's keys are for members that all train at once."""
    race, pbt = section_of(given, "race"), section_of(given, "pbt")
    is_halving = race.get("rule", "challenge") != "challenge" or race.keys() - {"rule", "survivors", "grace"}
    is_no_race = race.get("survivors", 1) is None or pbt.get("scheduler") or pbt.get("exploit") == "none"
    is_halving = is_halving or task.searched_weights  # they are judged side by side, from the start
    if task.simulator != "host" or is_halving or is_no_race or given.get("groups") or given.get("grid"):
        return "sac"
    return "sac-on-host"


def _chosen(given: dict[str, Any], task: TaskFacts, budget: BudgetConfig, name: Any) -> tuple[str, str]:
    """A recipe's name and, for PPO, the reason why it is not SAC."""
    agent, has_env = section_of(given, "agent"), given.get("env", "auto") not in (None, "auto")
    experience = None if name in (None, "rnn") else agent_config(name).NEEDS.experience
    if task.transitions is not None:
        if section_of(given, "online").get("fine_tune"):
            return "fine-tune", ""
        takes_steps = experience == "replay" if name else budget.env_steps is not None and has_env
        return _sac_recipe(given, task) if takes_steps else "offline", ""
    if not has_env:
        raise InputError("auto needs a task. Add a simulator, as in env=gymnax:Pendulum-v1, or data.path=FILE.")
    if name == "rnn" or "evolution" in given:
        return "evolution", ""
    if name is not None:
        return "ppo" if experience == "rollout" else _sac_recipe(given, task), "agent.name says"
    if "memory" in agent:
        return "ppo", "agent.memory is set"
    options, reason = sum(task.options) + task.mixed_options, _why_ppo(task, budget)
    if task.hides_state or task.image_size or len(task.options) > 1 or options > _MOST_OPTIONS:  # either may suit
        named = {*agent, *section_of(given, "online"), *section_of(section_of(given, "pbt"), "space")}
        of_sac = {*agent_config("sac").model_fields, *online_keys("replay")}
        of_ppo = {*agent_config("ppo").model_fields, *online_keys("rollout")}
        if named & (of_sac - of_ppo):
            reason = None
        elif own := sorted(named & (of_ppo - of_sac)):
            reason = f"only it has {own[0]}"
    return ("ppo", reason) if reason else (_sac_recipe(given, task), "")


def _why_ppo(task: TaskFacts, budget: BudgetConfig) -> str | None:
    """None where SAC is the better choice."""
    has_cheap_steps = task.simulator != "host" or (task.step_seconds < _VERY_SLOW_STEP and not budget.env_steps)
    options = sum(task.options) + task.mixed_options
    if task.goals:
        return None
    if task.actions == "multi-discrete" and task.simulator != "host":
        return "the actions are multi-discrete"
    if task.image_size and has_cheap_steps:
        return "an update on images costs as much as many steps"
    if options > _MOST_OPTIONS and (has_cheap_steps or task.actions != "discrete"):
        return "SAC values every option in each update, and there are many"
    return None


def _for_agent(planned: dict[str, Any], name: str) -> dict[str, Any]:
    """What applies of a plan to the agent that the user names."""
    known, pbt = agent_config(name).model_fields, section_of(planned, "pbt")

    def its(values: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if key in known}

    starts = pbt.get("starts", [])
    starts = [start for start in starts if start.get("algorithm") == name] or starts
    pbt = pbt | {"space": its(section_of(pbt, "space")), "starts": list(map(its, starts))}
    return planned | {"agent": its(section_of(planned, "agent")) | {"name": name}, "pbt": pbt}
