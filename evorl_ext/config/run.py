"""A whole run's config, and the checks that span its sections."""

import itertools
import operator
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from evorl_ext import plugins
from evorl_ext.config.agents import AgentConfig
from evorl_ext.config.groups import MAIN, MAY_DIFFER, GroupConfig, inherited
from evorl_ext.config.reward import (
    OWN_REWARD,
    Formula,
    Limit,
    RewardConfig,
    ends_of,
    weight_name,
    without_nulls,
)
from evorl_ext.config.sections import (
    BudgetConfig,
    CheckpointConfig,
    DataConfig,
    EnvOptions,
    FitnessConfig,
    GridConfig,
    LogConfig,
    OnlineConfig,
    PBTConfig,
    PopulationConfig,
    RaceConfig,
    StopConfig,
)
from evorl_ext.errors import InputError, suggest
from evorl_ext.schema import Section

IN_A_PLAYOFF = 5  # at most, besides the policy that a run starts from
IN_A_PLAYOFF_WITH_LIMITS = 11  # likewise: the archive along the front, and two of the last round
MOST_COMPARED, _MOST_PRIOR = 100, 10  # episodes of the user's controller: for its score, and for the replay buffer
_BASELINE_POLICIES = 4  # at most, on the host: random actions, and three constant ones


def baseline_episodes(test_episodes: int, in_training: bool = False) -> tuple[int, bool]:
    """Of each of those, and whether one more goes on looking for an early end. `in_training` is the fitness's key."""
    each = min(max(test_episodes // 5, 2), 10, test_episodes)
    if in_training and test_episodes <= 5:
        each = 1
    return each, in_training and each <= 2


def all_baseline_episodes(test_episodes: int, in_training: bool = False) -> int:
    each, probes = baseline_episodes(test_episodes, in_training)
    return _BASELINE_POLICIES * each + probes


class RunConfig(Section):
    """What every kind of run has."""

    ROUNDS_KEY: ClassVar[str]
    if TYPE_CHECKING:
        agent: Any = None  # each kind of run has its own

    description: str = Field("", description="A line about the run.")
    seed: int = Field(0, ge=0, description="Decides everything random.")
    env: str | None = Field(
        "auto",
        description="`gymnax:<id>`, `brax:<name>`, `playground:<name>`, `gymnasium:<id>`, "
        "`gymnasium:<module>:<id>`, `dm_control:<domain>-<task>`, `envpool:<id>`, "
        "`jumanji:<id>`, `navix:<id>`, `craftax:<id>`, `pgx:<id>`, "
        "`python:<module.name>`, null, or `auto` for the dataset's own.",
    )
    env_options: EnvOptions = EnvOptions()
    objective: Formula | None = Field(
        None, description="What ranks the members, summed over an episode; unset is the task's own reward."
    )
    reward: RewardConfig = RewardConfig()
    limits: dict[str, Limit] = Field({}, description="What the winner must keep to, by name.")
    compare_with: plugins.Name | None = Field(
        None, description="Your own controller, as `module:name`: a function of an observation, or a class."
    )
    start_from: str | None = Field(None, min_length=1, description="A run folder, whose winner every member begins as.")
    population: PopulationConfig = PopulationConfig()
    fitness: FitnessConfig = FitnessConfig()
    budget: BudgetConfig = BudgetConfig()
    stop: StopConfig = StopConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    log: LogConfig = LogConfig()

    _null_removes = field_validator("reward", "limits", mode="before")(without_nulls)

    @property
    def has_formulas(self) -> bool:
        """Whether it asks for more than the task's own reward."""
        return bool(self.objective or self.limits or self.reward != RewardConfig())

    @property
    def terms(self) -> dict[str, str]:
        return self.reward.terms or {OWN_REWARD: OWN_REWARD}

    @property
    def at_most(self) -> dict[str, float]:
        return {name: limit.at_most for name, limit in self.limits.items()}

    @property
    def weighed(self) -> list[str]:
        """The terms and then the limits, if it `has_formulas`."""
        return [*self.terms, *self.limits] if self.has_formulas else []

    @property
    def controller_episodes(self) -> tuple[int, int]:
        """Of `compare_with`: those that it is scored on, and those that go into a replay buffer."""
        return min(self.fitness.test_episodes, MOST_COMPARED) if self.compare_with else 0, 0

    @property
    def rounds(self) -> int:
        return operator.attrgetter(self.ROUNDS_KEY)(self)

    @property
    def rounds_per_call(self) -> int:
        """The most rounds to run before the host wakes."""
        return 1

    def with_rounds(self, rounds: int) -> Self:
        section, key = self.ROUNDS_KEY.split(".")
        return self.model_copy(update={section: getattr(self, section).model_copy(update={key: rounds})})

    def rungs(self, rounds: int) -> list[tuple[int, int]]:
        """The sizes that the population has in a run of `rounds`, and the rounds at each."""
        return [(self.population.size, rounds)]

    def turns(self, rounds: int) -> int:
        """A turn is one member's round."""
        return sum(size * count for size, count in self.rungs(rounds))

    def updates(self, turns: int) -> int:
        return turns

    def env_steps(self, turns: int) -> int | None:
        """Taken in training, by all members together; None until the environment is known."""
        return 0

    def scoring_episodes(self, turns: int) -> int:
        """The most that a run in a simulator on the host plays outside training."""
        test = self.fitness.test_episodes
        baselines = all_baseline_episodes(test, self.fitness.in_training) + sum(self.controller_episodes)
        return test + baselines + self.closing_episodes()

    def episodes_per_turn(self) -> int:
        """Those that score a member."""
        return self.fitness.episodes

    def closing_episodes(self) -> int:
        """The most that choose the winner."""
        return (self.most_tested - 1) * self.fitness.test_episodes

    @property
    def most_tested(self) -> int:
        """Candidates that play the test episodes, until one is within the limits. A budget of steps pays for all."""
        if not self.limits:
            return 1
        return 2 if self.budget.env_steps else 4

    def likely_closing_episodes(self) -> int:
        """Those that a clock leaves time for. Seldom does more than one candidate fail its test of the limits."""
        return self.closing_episodes() - max(self.most_tested - 2, 0) * self.fitness.test_episodes

    @property
    def gathers(self) -> bool:
        """Whether its members learn from steps of their own."""
        return True

    @property
    def varied(self) -> list[str]:
        """The hyperparameters that the config lets differ, by member or by round."""
        return []

    def resolved(self) -> dict[str, Any]:
        """Every key with its value, in a form that `train` accepts."""
        whole = self.model_dump(mode="json")
        if self.fitness.method != "fqe":
            del whole["fitness"]["fqe"], whole["fitness"]["guards"]
        if not self.budget.limits:
            del whole["budget"]
        if self.stop == StopConfig():
            del whole["stop"]
        if self.reward == RewardConfig():
            del whole["reward"]
        if not self.env_options.randomize:
            del whole["env_options"]["randomize"]
        optional = ("start_from", "objective", "limits", "compare_with")
        return {key: value for key, value in whole.items() if value or key not in optional}

    @property
    def own_objects(self) -> list[str]:
        """The `python:` names of the user's own code."""
        whole = self.model_dump(mode="json", exclude={"data", "description", "env_options", "start_from"})
        return sorted(plugins.names_in(whole))

    @property
    def is_race(self) -> bool:
        return False

    @property
    def is_challenge(self) -> bool:
        return False

    def in_env(self, name: str | None) -> Self:
        """This run in another environment, with that one's default options; None changes nothing."""
        if name in (None, self.env):
            return self
        options = EnvOptions(inspect_obs=self.env_options.inspect_obs)  # its policy reads observations in that way
        return self.model_copy(update={"env": name, "env_options": options})

    def require_env(self, who: str, or_auto: bool = False) -> None:
        if self.env is None or (self.env == "auto" and not or_auto):
            raise InputError(f"env: {who} acts in a simulator. Name one, as in env=gymnax:Pendulum-v1.")
        if self.fitness.method == "fqe":
            raise InputError(f"fitness.method=fqe is for a run with no simulator, and {who} acts in one.")

    @model_validator(mode="after")
    def _options_fit_the_env(self) -> Self:
        for key in ("backend", "hide_obs", "randomize"):
            if getattr(self.env_options, key) and self.env in (None, "auto"):
                raise ValueError(
                    f"env_options.{key} is for a simulator that env names, and env is {self.env or 'null'}"
                )
        return self

    @model_validator(mode="after")
    def _formulas_fit(self) -> Self:
        weights = self.reward.weights
        for name in (*self.reward.terms, *self.limits):
            if not name.replace("-", "_").isidentifier():
                raise ValueError(f"'{name}' cannot name a term or a limit. Use a letter, then letters, digits, _ or -")
            if name in self.terms and name in self.limits:
                raise ValueError(f"a term and a limit are both called '{name}'. Rename one")
        for name, weight in weights.items():
            if name not in self.weighed:
                raise ValueError(f"reward.weights.{name} is for no term or limit. {suggest(name, self.weighed)}")
            if name in self.limits and min(ends_of(weight)) < 0:
                raise ValueError(f"reward.weights.{name} is below 0, which would pay for exceeding that limit")
        is_unranked = self.fitness.function or self.fitness.method == "none"
        if self.objective and self.fitness.function:
            raise ValueError("objective and fitness.function would both rank the members. Keep one")
        if self.limits and is_unranked:
            raise ValueError("limits are measured as members are scored. Unset fitness.function and fitness.method")
        if self.compare_with and self.env is None:
            raise ValueError("compare_with plays your controller in a simulator. Name one in env")
        return self

    @model_validator(mode="after")
    def _can_stop(self) -> Self:
        fitness = self.fitness
        is_a_return = self.env is not None and fitness.function is None and fitness.method in ("auto", "episodes")
        if (given := self.stop.model_dump(exclude_none=True)) and not is_a_return:
            raise ValueError(f"stop.{next(iter(given))} needs members that are ranked by their returns in a simulator")
        return self


class PBTRunConfig(RunConfig):
    """A search over members that learn by gradients. `checks.py` has the rules that span its sections."""

    ROUNDS_KEY: ClassVar[str] = "pbt.rounds"

    agent: SerializeAsAny[AgentConfig]
    groups: dict[str, GroupConfig] = Field({}, description="Agents or shapes that race each other, by name.")
    data: DataConfig = DataConfig()
    online: OnlineConfig = OnlineConfig()
    pbt: PBTConfig = PBTConfig()
    race: RaceConfig = RaceConfig()
    grid: GridConfig = GridConfig()

    @property
    def all_groups(self) -> dict[str, GroupConfig]:
        """Those of `groups`, or else the one that the other sections describe."""
        only = {"agent": self.agent, "online": self.online, "updates_per_round": self.pbt.updates_per_round}
        return self.groups or {MAIN: GroupConfig.model_construct(**only)}  # type: ignore[arg-type]

    def group_of(self, values: dict[str, Any]) -> GroupConfig:
        """That of a setting, or of a member with those hyperparameters."""
        return self.all_groups[values.get("group", MAIN)]

    def agent_with(self, name: str) -> AgentConfig:
        """The first that has this hyperparameter."""
        return next(group.agent for group in self.all_groups.values() if name in group.agent.DECLARED)

    def with_agents(self, **changes: Any) -> Self:
        """With those keys set in every agent that has them."""

        def changed(holder: Any) -> Any:
            known = {key: value for key, value in changes.items() if key in type(holder.agent).model_fields}
            return holder.model_copy(update={"agent": holder.agent.model_copy(update=known)})

        return changed(self).model_copy(
            update={"groups": {name: changed(group) for name, group in self.groups.items()}}
        )

    def in_env(self, name: str | None) -> Self:
        moved = super().in_env(name)
        if moved.env_options == self.env_options or isinstance(self.data.reference_scores, str):
            return moved
        return moved.model_copy(update={"data": self.data.model_copy(update={"reference_scores": None})})

    @property
    def gathers(self) -> bool:
        return any(group.experience != "dataset" for group in self.all_groups.values())

    @property
    def has_data(self) -> bool:
        """Whether its members learn from a dataset, which may be collected."""
        needs = {group.agent.NEEDS.experience for group in self.all_groups.values()}
        return "dataset" in needs or (needs == {"replay"} and self.data.path is not None)

    @property
    def is_race(self) -> bool:
        return self.race.survivors is not None

    @property
    def is_challenge(self) -> bool:
        return self.is_race and self.race.rule == "challenge"

    @property
    def is_sweep(self) -> bool:
        """Whether members differ only in their setting and their seed, so that they can be put in a table."""
        pbt = self.pbt
        differ = pbt.space or pbt.starts or self.reward.searched
        return pbt.exploit == "none" and not (differ or pbt.scheduler or self.is_race)

    # What members differ in.

    @property
    def settings(self) -> list[dict[str, Any]]:
        """What members take in turn: a group or a variant, and one of `pbt.starts` or of a grid's combinations."""
        searched, starts = self.pbt.space.get("variant"), self.pbt.starts
        kinds = [{"variant": variant} for variant in (searched.extremes if searched else self.agent.variants)]
        if self.groups:
            kinds = [{"variant": group.agent.variants[0], "group": name} for name, group in self.groups.items()]
        elif "variant" in self.grid.values:
            kinds = kinds[:1]
        if not starts:
            grid = [
                dict(zip(self.grid.values, row, strict=True)) for row in itertools.product(*self.grid.values.values())
            ]
            return [kind | values for kind in kinds for values in grid]
        by_group = {kind.get("group"): kind for kind in kinds}
        turns = itertools.islice(zip(itertools.cycle(kinds), itertools.cycle(starts)), max(len(kinds), len(starts)))
        return [by_group[start.get("group", kind.get("group"))] | start for kind, start in turns]

    @property
    def variants(self) -> tuple[str, ...]:
        return tuple(setting["variant"] for setting in self.settings)

    @property
    def varied(self) -> list[str]:
        names = [name for name in ("group", "variant") if len({setting.get(name) for setting in self.settings}) > 1]
        names += [*self.started, *self.pbt.space, *self.grid.values, *self.pbt.schedule]
        names += [weight_name(name) for name, weight in self.reward.weights.items() if not isinstance(weight, float)]
        return list(dict.fromkeys(names))

    @property
    def started(self) -> list[str]:
        """The hyperparameters that `pbt.starts` sets, and that are not searched."""
        names = dict.fromkeys(name for start in self.pbt.starts for name in start)
        return [name for name in names if name not in self.pbt.space and name != "group"]

    @property
    def run_length(self) -> tuple[str, ...]:
        """The hyperparameters that follow a race's length, which is known only as it goes."""
        agents = [group.agent for group in self.all_groups.values()]
        names = dict.fromkeys(name for agent in agents for name in agent.run_length_names())
        unset = (name for name in names if all(getattr(agent, name, None) is None for agent in agents))
        return tuple(name for name in unset if name not in self.varied) if self.is_race else ()

    def fixed(self, group: str | None = None) -> dict[str, list[Any]]:
        """Each hyperparameter that is not searched or scheduled, with its value in each setting, or in a `group`'s.

        Where a setting's agent lacks one, it has the default of another that does not.
        """
        groups, rows = self.all_groups, []
        moving = {*self.pbt.space, *self.pbt.schedule, *self.run_length}
        agents = [each.agent for name, each in groups.items() if group in (None, name)]
        defaults = {name: declared.default for agent in agents for name, declared in agent.DECLARED.items()}
        for setting in self.settings:
            if group in (None, setting.get("group", MAIN)):
                its = self.group_of(setting)
                values = its.agent.values(
                    self.rounds * its.updates_per_round, setting["variant"], self.pbt.ramp_updates
                )
                rows.append(defaults | values | setting)
        return {name: [row[name] for row in rows] for name in defaults if name not in moving}

    def possible(self, group: str | None = None) -> dict[str, Any]:
        """For each hyperparameter, the values that stand for all that it can take."""
        scheduled = {name: [value for _, value in steps] for name, steps in self.pbt.schedule.items()}
        return self.fixed(group) | scheduled | {name: entry.extremes for name, entry in self.pbt.space.items()}

    # What it spends. Where groups differ, a turn counts as the dearest one's, so that no budget is passed.

    def rungs(self, rounds: int) -> list[tuple[int, int]]:
        """It halves down to `race.survivors`, who get `race.final_share` of the turns. The rest is split evenly."""
        sizes, survivors = [self.population.size], self.race.survivors or self.population.size
        if self.is_challenge:
            return [(min(survivors, self.population.size), rounds)]
        while sizes[-1] > survivors:
            sizes.append(max(-(-sizes[-1] // 2), survivors))
        share = self.race.final_share
        weights = [(1 - share) / (len(sizes) - 1) / size for size in sizes[:-1]] + [share / sizes[-1]]
        planned, done = [], 0
        for rung, size in enumerate(sizes, 1):
            end = min(max(round(rounds * sum(weights[:rung]) / sum(weights)), done + 1), rounds)
            planned.append((size, end - done))
            done = end
        return planned

    def updates(self, turns: int) -> int:
        return turns * max(group.updates_per_round for group in self.all_groups.values())

    def env_steps(self, turns: int) -> int:
        each = max(group.online.num_envs * group.steps_per_round for group in self.all_groups.values())
        return self.random_steps() + turns * each

    def random_steps(self) -> int:
        """Of the members that train in the first round, before it."""
        members, _ = self.rungs(1)[0]
        if not self.groups:
            return members * self.online.num_envs * self.all_groups[MAIN].random_steps
        settings = itertools.islice(itertools.cycle(self.settings), members)
        return sum(group.online.num_envs * group.random_steps for group in map(self.group_of, settings))

    @property
    def in_the_playoff(self) -> int:
        """At most. A policy that the run starts from is always held against the winner."""
        if self.fitness.method != "episodes":
            return 0
        if self.limits:
            return IN_A_PLAYOFF_WITH_LIMITS + 1 if self.start_from else IN_A_PLAYOFF_WITH_LIMITS
        if self.pbt.winner == "playoff":
            return IN_A_PLAYOFF + 1 if self.start_from else IN_A_PLAYOFF
        return 2 if self.start_from else 0

    def episodes_per_turn(self) -> int:
        return self.fitness.episodes if self.fitness.method == "episodes" and not self.fitness.in_training else 0

    @property
    def playoff_episodes(self) -> int:
        """For each in the play-off."""
        if self.limits:  # it has more candidates
            return max(self.fitness.episodes, self.fitness.test_episodes // 12)
        return self.fitness.episodes if self.fitness.in_training else self.fitness.test_episodes

    def closing_episodes(self) -> int:
        return super().closing_episodes() + self.in_the_playoff * self.playoff_episodes

    @property
    def controller_episodes(self) -> tuple[int, int]:
        compared, _ = super().controller_episodes
        replays = any(group.experience == "replay" for group in self.all_groups.values())
        return compared, min(compared, _MOST_PRIOR) if replays else 0

    def scoring_episodes(self, turns: int) -> int:
        return super().scoring_episodes(turns) + turns * self.episodes_per_turn()

    # As config.yaml has it.

    def resolved(self) -> dict[str, Any]:
        whole, pbt = super().resolved(), self.pbt
        alone = self
        if self.groups:
            alone = self.model_copy(update={"groups": {}, "pbt": pbt.model_copy(update={"starts": ()})})
        whole["agent"] = {key: value for key, value in alone.resolved_agent(MAIN).items() if key not in self.started}
        whole["groups"] = {name: self._resolved_group(name, whole["agent"]) for name in self.groups}
        read = dict.fromkeys(key for group in self.all_groups.values() for key in group.online_keys(self.has_data))
        whole["online"] = {key: whole["online"][key] for key in read}
        if len(set(self.variants)) > 1 and not self.groups:  # so that extending the run does not take their ramps back
            whole["pbt"]["ramp_updates"] = pbt.ramp_updates or pbt.updates
        if not self.is_race:
            whole["pbt"]["warmup_rounds"] = pbt.warmup
        fixed = self.fixed()
        whole["pbt"]["starts"] = [
            {name: value for name, value in setting.items() if name != "variant"}
            | {name: fixed[name][i] for name in self.started}
            for i, setting in enumerate(self.settings if pbt.starts else ())
        ]
        whole["pbt"]["space"] = {
            name: entry.model_dump(mode="json", include={"choices"} if entry.choices else {"low", "high", "scale"})
            for name, entry in pbt.space.items()
        }
        whole["pbt"] = {
            key: value for key, value in whole["pbt"].items() if value or key not in ("starts", "scheduler")
        }
        is_used = {
            "groups": self.groups,
            "data": self.has_data,
            "online": read,
            "race": self.is_race,
            "grid": self.grid.active,
        }
        return {name: section for name, section in whole.items() if is_used.get(name, True)}

    def resolved_agent(self, group: str) -> dict[str, Any]:
        """A group's settings, and the hyperparameters that all its members have alike."""
        agent = self.all_groups[group].agent
        settings = agent.model_dump(mode="json", exclude={*agent.DECLARED, *self.pbt.space, *self.grid.values})
        same = {name: values[0] for name, values in self.fixed(group).items() if len(set(values)) == 1}
        return settings | {
            name: value for name, value in same.items() if name not in (*self.started, *self.grid.values)
        }

    def _resolved_group(self, name: str, shared: dict[str, Any]) -> dict[str, Any]:
        """Only what it would not inherit, so that a later change to the run's `agent` still reaches it."""
        group = self.groups[name]
        taken = inherited(shared, group.agent.name) | {"name": None}
        agent = {key: value for key, value in self.resolved_agent(name).items() if taken.get(key, ...) != value}
        online = {key: getattr(group.online, key) for key in MAY_DIFFER if key in group.online_keys(self.has_data)}
        return {"agent": agent, "online": online, "updates_per_round": group.updates_per_round}
