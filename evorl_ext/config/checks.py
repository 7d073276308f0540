"""The rules that span the sections of a search's config, and the notes on what it will not do as expected."""

from collections.abc import Sequence
from typing import Any

from evorl_ext.config.agents import AgentConfig
from evorl_ext.config.budget import is_planned
from evorl_ext.config.groups import GroupConfig
from evorl_ext.config.reward import weight_name
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.config.sections import DataConfig, GridConfig, OnlineConfig, PBTConfig, SpaceEntry
from evorl_ext.errors import InputError, suggest
from evorl_ext.schema import INT32_MAX
from evorl_ext.validation import validate

MOST_FOR_PB2 = 128  # its cost grows with the cube of what it remembers
_TO_ACT = "or set online.fine_tune=true."

Agents = Sequence[AgentConfig]


def checked_pbt(agents: Agents, pbt: PBTConfig) -> PBTConfig:
    """With values that every agent which has their hyperparameter could be given, in its types."""
    schedule = {}
    for name, steps in pbt.schedule.items():
        key, rounds = f"pbt.schedule.{name}", [round for round, _ in steps]
        if rounds[:1] != [1] or rounds != sorted(set(rounds)):
            raise InputError(f"{key}: its rounds must start at 1 and rise, as in [[1, 0.1], [5, 0.01]].")
        if name == "variant":
            raise InputError(f"{key}: schedule the hyperparameters that the variants set, one by one.")
        schedule[name] = tuple(
            zip(rounds, _checked_values(agents, key, name, [value for _, value in steps]), strict=True)
        )
    space = {name: _checked_entry(agents, name, entry) for name, entry in pbt.space.items()}
    starts = [{name: _checked_start(agents, space, name, start[name]) for name in start} for start in pbt.starts]
    return pbt.model_copy(update={"space": space, "schedule": schedule, "starts": tuple(starts)})


def checked_grid(agents: Agents, grid: GridConfig) -> GridConfig:
    checked = {name: _checked_values(agents, f"grid.values.{name}", name, row) for name, row in grid.values.items()}
    for name, values in checked.items():
        if not values or len(set(values)) < len(values):
            raise InputError(f"grid.values.{name}: list at least one value, and each once.")
    return grid.model_copy(update={"values": checked})


def _checked_start(agents: Agents, space: dict[str, SpaceEntry], name: str, value: Any) -> Any:
    """Within its range, if it is searched."""
    if name == "group":
        return value
    (value,), entry = _checked_values(agents, f"pbt.starts: {name}", name, [value]), space.get(name)
    if entry is None:
        return value
    if entry.choices is not None:
        return value if value in entry.choices else entry.choices[0]
    if value is None:
        raise InputError(f"pbt.starts: {name} is searched over a range, so it must be a number.")
    return type(value)(min(max(value, entry.extremes[0]), entry.extremes[1]))


def _checked_entry(agents: Agents, name: str, entry: SpaceEntry) -> SpaceEntry:
    key = f"pbt.space.{name}"
    if entry.choices is None and (name == "variant" or _agents_with(agents, key, name)[0].options(name)):
        raise InputError(f"{key}: {name} is not a number, so give it choices rather than a range.")
    values = _checked_values(agents, key, name, entry.extremes)
    return entry.model_copy(update={"choices": values}) if entry.choices else entry


def _agents_with(agents: Agents, key: str, name: str) -> Agents:
    if found := [agent for agent in agents if name in (*agent.DECLARED, "variant")]:
        return found
    if any(name in type(agent).model_fields for agent in agents):
        raise InputError(
            f"{key}: {name} changes a shape in the compiled step, so members of one group cannot differ in it. "
            f"Set agent.{name} instead, or make a group for each value."
        )
    who = " or ".join(dict.fromkeys(agent.name for agent in agents))
    known = [*(name for agent in agents for name in agent.DECLARED), "variant"]
    raise InputError(f"{key}: {who} has no hyperparameter '{name}'. {suggest(name, known)}")


def _checked_values(agents: Agents, key: str, name: str, given: Sequence[Any]) -> tuple[Any, ...]:
    for agent in _agents_with(agents, key, name):
        try:
            values = tuple(getattr(validate(type(agent), {"name": agent.name, name: value}), name) for value in given)
        except InputError as error:
            raise InputError(f"{key}: {str(error).removeprefix(f'{name}: ')}") from None
        if any(isinstance(value, tuple) for value in values) or (name in agent.run_length_names() and None in values):
            raise InputError(f"{key}: each choice must be one value, and not null.")
    return values


def check_sections(config: PBTRunConfig) -> None:
    if config.groups:
        _check_groups(config)
    _check_search(config)
    for name, group in config.all_groups.items():
        if config.rounds * group.updates_per_round > INT32_MAX:
            raise InputError("pbt.rounds times pbt.updates_per_round does not fit in 32 bits.")
        group.agent.CLASS.Hyperparams.check_values(config.possible(name))
        if group.experience == "dataset":
            _check_offline(config, group.agent.name)
        else:
            _check_online(config, group)
        if group.experience == "replay":
            _check_buffer(config, group)


def _check_groups(config: PBTRunConfig) -> None:
    groups, pbt = config.groups, config.pbt
    for start in pbt.starts:
        if "group" in start and str(start["group"]) not in groups:
            raise InputError(f"pbt.starts: there is no group '{start['group']}'. {suggest(start['group'], groups)}")
    for name, group in groups.items():
        for key in (*pbt.space, *pbt.schedule, *config.grid.values):
            if key in group.agent.model_fields_set:
                raise InputError(
                    f"groups.{name}.agent.{key} fixes what the run varies for all groups. Remove one of them."
                )
    if "variant" in (*pbt.space, *config.grid.values):
        raise InputError("groups: members cannot take both groups and variants in turn. Make a group for each variant.")
    taken = {setting["group"] for setting in config.settings[: config.population.size]}
    if empty := [name for name in groups if name not in taken]:
        raise InputError(f"groups.{empty[0]} gets no member. Raise population.size, or name it in pbt.starts.")
    needs = {group.agent.NEEDS.experience for group in groups.values()}
    gathering = {group.experience != "dataset" for group in groups.values()}
    if len(gathering) > 1 or {"dataset", "rollout"} <= needs:
        raise InputError("groups: all must learn from the same things: a dataset, a simulator, or both.")


def _check_search(config: PBTRunConfig) -> None:
    pbt, method = config.pbt, config.fitness.method
    if not config.groups and any("group" in start for start in pbt.starts):
        raise InputError("pbt.starts names a group, and the config has no groups.")
    declared = {name for group in config.all_groups.values() for name in group.agent.DECLARED}
    if taken := [name for name in config.weighed if weight_name(name) in declared]:
        raise InputError(f"The agent has a hyperparameter {weight_name(taken[0])}, so rename '{taken[0]}'.")
    if pbt.scheduler and (config.is_race or config.grid.active or pbt.explore == "pb2"):
        raise InputError(
            "pbt.scheduler takes the place of a race, a grid and pbt.explore=pb2. "
            "Unset those, as with race.survivors=null."
        )
    if pbt.explore == "pb2" and not 2 <= config.population.size <= MOST_FOR_PB2:
        raise InputError(f"pbt.explore=pb2 is for 2 to {MOST_FOR_PB2} members. Change population.size, or use perturb.")
    if config.is_race and (pbt.explore == "pb2" or config.grid.active or method == "none"):
        raise InputError(
            "race.survivors: a race needs a fitness, and goes with no grid and no pbt.explore=pb2. "
            "Set race.survivors=null."
        )
    if config.is_challenge and pbt.exploit == "none":
        raise InputError("race.rule=challenge copies the leader, and pbt.exploit=none copies nobody. Change one.")
    if config.fitness.in_training and not config.gathers:
        raise InputError("fitness.in_training is for an agent that acts as it learns. Set it to false.")
    if pbt.starts and (len(config.agent.variants) > 1 or "variant" in pbt.space):
        raise InputError("pbt.starts: members cannot take both these and the variants in turn. Use one variant.")
    if config.env is None and method == "episodes":
        raise InputError("fitness.method=episodes needs an env. Name one, or set fitness.method=fqe.")
    if method == "none" and pbt.exploit != "none":
        raise InputError("fitness.method=none ranks nobody, so it needs pbt.exploit=none.")


def _check_offline(config: PBTRunConfig, name: str) -> None:
    data = config.data
    if config.online != OnlineConfig():
        raise InputError(f"online: {name} learns from a dataset, so this section has no effect. Remove it, {_TO_ACT}")
    if config.budget.env_steps is not None:
        raise InputError(
            f"budget.env_steps: {name} learns from a dataset, and takes no steps. Use budget.updates, {_TO_ACT}"
        )
    if data.path is None and (data.collect_episodes is None or config.env in (None, "auto")):
        raise InputError(f"data.path is not set, and {name} learns from a dataset. Add data.path=FILE.")


def _check_online(config: PBTRunConfig, group: GroupConfig) -> None:
    from evorl_ext.agents import Agent  # it imports JAX

    name, data, read = group.agent.name, config.data, group.online_keys(config.has_data)
    if not config.has_data and data != DataConfig():
        key = next(iter(data.model_dump(exclude_defaults=True)))
        raise InputError(
            f"data.{key}: {name} gathers its own data here. Only sac and the offline agents take a data.path."
        )
    unread = [key for key in config.online.model_dump(exclude_defaults=True) if key not in read]
    if unread and not config.groups:
        raise InputError(f"online.{unread[0]}: {name} reads only {', '.join(read)} there. Remove it.")
    config.require_env(name, or_auto=config.has_data)
    if config.has_data and data.path is None and data.collect_episodes is None:
        raise InputError(f"online.fine_tune: {name} goes on learning from its dataset too. Add data.path=FILE.")
    if config.has_data and group.agent.CLASS.explore is Agent.explore:
        raise InputError(f"online.fine_tune: {name} cannot explore. Use agent.name=rebrac or agent.name=iql.")


def _check_buffer(config: PBTRunConfig, group: GroupConfig) -> None:
    online, size = group.online, config.population.size
    if config.is_race and online.buffer == "private":
        raise InputError("online.buffer: in a race, the steps of a member that is cut serve the rest. Use shared.")
    if (shards := online.buffer_shards or 1) > 1 and (online.buffer == "private" or size % shards):
        raise InputError("online.buffer_shards is for a shared buffer, and must divide population.size.")
    at_once = group.steps_per_round
    if config.fitness.in_training:  # its rounds are long, and the host adds their steps in parts
        from evorl_ext.workflows.online import cycles_in  # it imports JAX

        at_once //= cycles_in(group.updates_per_round, at_once)
    needed = size * online.num_envs * max(at_once, group.random_steps)
    if online.buffer_size < needed:
        raise InputError(
            f"online.buffer_size ({online.buffer_size:,}) cannot hold the {needed:,} steps "
            "that the population adds at once. Raise it."
        )


def length_notes(config: RunConfig) -> list[str]:
    """Those that depend on the run's length, once it is known."""
    if not (isinstance(config, PBTRunConfig) and is_planned(config)):
        return []
    notes, pbt, size, groups = [], config.pbt, config.population.size, config.all_groups.values()
    if size > 1 and any(group.experience == "replay" for group in groups):
        kept, gathered = config.online.buffer_size // size, config.env_steps(config.turns(config.rounds)) // size
        if config.online.buffer == "shared" and config.is_sweep:
            notes.append(
                "The members learn from each other's steps, so their scores are not independent. "
                "Set online.buffer=private."
            )
        elif config.online.buffer == "private" and kept < gathered:
            notes.append(
                f"Each member keeps the last {kept:,} of its {gathered:,} steps: its share of online.buffer_size."
            )
    copies = pbt.exploit != "none" and size > 1 and not (config.is_race or pbt.scheduler)
    if copies and pbt.warmup > max(pbt.rounds - 2, 1):
        notes.append(
            f"pbt.warmup_rounds is {pbt.warmup}, so in {pbt.rounds} round(s) nobody is copied. Lower it, or set null."
        )
    return notes + [note for group in groups for note in group.agent.notes(config.rounds * group.updates_per_round)]


def shadowed_variants(config: PBTRunConfig) -> list[str]:
    """Notes on where a key that is set or searched hides what a variant would have done."""
    notes = []
    for setting in config.settings:
        group, variant = config.group_of(setting), setting["variant"]
        agent, updates = group.agent, config.rounds * group.updates_per_round
        if not agent.VARIANTS[variant]:
            continue
        usual = type(agent)(name=agent.name).values(updates, variant, config.pbt.ramp_updates)
        hidden = [
            name
            for name in agent.VARIANTS[variant]
            if name in config.varied or (name in agent.model_fields_set and getattr(agent, name) != usual[name])
        ]
        if hidden:
            notes.append(f"The config sets or searches {', '.join(hidden)}, in place of variant {variant}'s own.")
    return list(dict.fromkeys(notes))
