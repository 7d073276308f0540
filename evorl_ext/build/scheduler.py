"""Makes what a search's decisions go by: the scheduler, the ranges, and the first values."""

from typing import Any

import numpy as np

from evorl_ext import plugins
from evorl_ext.build.weights import first_weights, weight_space, weights_of_kind
from evorl_ext.config.reward import weight_name
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.errors import InputError
from evorl_ext.population import cluster
from evorl_ext.search.challenge import Challenge
from evorl_ext.search.limits import Limited
from evorl_ext.search.pb2 import PB2
from evorl_ext.search.pbt import PBT
from evorl_ext.search.race import Race
from evorl_ext.search.scheduler import Compiled, Grid, Replay, Scheduler
from evorl_ext.search.space import Choices, Mutation, Range, Space
from evorl_ext.workflows.baselines import Baselines
from evorl_ext.workflows.decisions import SearchInputs
from evorl_ext.workflows.ope.evidence import Fitted
from evorl_ext.workflows.trainer import Origin, Task

_COPIES = 8  # about so many times in a race, the worst members become copies


def users_scheduler(name: str | None) -> Scheduler | None:
    if name is None:
        return None
    found = plugins.find(name, "pbt.scheduler")
    if isinstance(found, type) and issubclass(found, Scheduler):
        try:
            found = found()
        except TypeError as error:
            raise InputError(f"pbt.scheduler: cannot make {name}: {error}. Give its fields defaults.") from None
    if not isinstance(found, Scheduler):
        raise InputError(f"pbt.scheduler: {name} must be a subclass of evorl_ext.Scheduler, or an instance of one.")
    return Compiled(found)


def search_inputs(
    task: Task,
    origins: dict[str, Origin],
    evidence: Fitted | None,
    users: Scheduler | None,
    config: PBTRunConfig,
    baselines: Baselines | None,
) -> SearchInputs:
    pbt, settings = config.pbt, config.settings
    to_beat: Any = -np.inf
    if baselines is not None and config.fitness.method == "episodes":
        to_beat = baselines.to_beat(config.fitness.episodes)
        if config.is_challenge:  # it goes by several rounds' episodes
            to_beat = baselines.to_lead(config.fitness.test_episodes)
        to_beat = cluster.leaders(np.float32(to_beat))
    elif evidence is not None and evidence.estimator.by_models:
        to_beat = evidence.selection.starts.returns.mean()
    scheduler = users or _scheduler(config, to_beat)
    at_most = np.array(list(config.at_most.values()), np.float32) if config.limits else None
    if at_most is not None:
        scheduler = Limited(scheduler, at_most, np.float32(to_beat), tuple(map(weight_name, config.limits)))
    if schedule := pbt.schedule | weights_of_kind(config, tuple):
        scheduler = Replay({name: _by_round(config, name, steps) for name, steps in schedule.items()}, scheduler)

    fixed: dict[str, Any] = {name: _encoded(config, name, values) for name, values in config.fixed().items()}
    fixed |= {name: np.array([weight], np.float32) for name, weight in weights_of_kind(config, float).items()}
    if config.groups:
        fixed["group"] = np.array([list(config.groups).index(setting["group"]) for setting in settings], np.float32)
    starts: dict[str, Any] = {}
    for name in pbt.space if pbt.starts else ():
        starts[name] = np.array([_encoded(config, name, [s[name]])[0] if name in s else np.nan for s in settings], "f")
    rule: Any = "scale" if pbt.explore == "scale" else "perturb"
    mutation = Mutation(np.float32(pbt.mutation_size), np.float32(pbt.resample_probability), rule)
    space = _space(config) | weight_space(config)
    return SearchInputs(task, scheduler, fixed, space, mutation, starts, origins, first_weights(config), at_most)


def _scheduler(config: PBTRunConfig, to_beat: Any) -> Scheduler:
    pbt, race = config.pbt, config.race
    sizes, rounds = np.array(config.rungs(config.rounds), np.int32).T
    updates = np.array([config.group_of(setting).updates_per_round for setting in config.settings], np.int32)
    if config.is_challenge:
        baseline, grace = np.float32(to_beat), np.float32(race.grace)
        return Challenge(sizes[0], sizes[0] * rounds[0], baseline, updates, config.run_length, grace)
    if config.is_race:
        return Race(
            sizes=sizes,
            ends=np.cumsum(sizes * rounds, dtype=np.int32),
            baseline=np.float32(to_beat),
            fraction=np.float32(0 if pbt.exploit == "none" else pbt.fraction),
            copy_every=np.int32(max(config.rounds // _COPIES, 2)),
            warmup_rounds=np.int32(pbt.warmup_rounds or 0),
            protected=np.int32(0 if race.protect else -1),
            margin=np.float32(race.margin),
            always_protected=np.bool(race.protect == "always"),
            rests=np.bool(race.rest),
            updates=updates,
            run_length=config.run_length,
            restarts=race.restart and bool(sizes[-1] > 1),
            redrawn=tuple(map(weight_name, config.reward.searched)),
        )
    if pbt.exploit == "none":
        return Grid()
    kind = PB2 if pbt.explore == "pb2" and (pbt.space or config.reward.searched) else PBT
    return kind(np.float32(pbt.fraction), np.int32(pbt.warmup))


def _space(config: PBTRunConfig) -> Space:
    space: Space = {}
    for name, entry in config.pbt.space.items():
        if entry.choices is not None:
            space[name] = Choices(_encoded(config, name, entry.choices))
        else:
            is_integer = config.agent_with(name).is_integer(name)
            space[name] = Range(np.float32(entry.low), np.float32(entry.high), entry.scale, is_integer)
    return space


def _by_round(config: PBTRunConfig, name: str, steps: Any) -> np.ndarray:
    rounds, values = zip(*steps, strict=True)
    return _encoded(config, name, values)[np.searchsorted(rounds, np.arange(1, rounds[-1] + 1), "right") - 1]


def _encoded(config: PBTRunConfig, name: str, values: Any) -> np.ndarray:
    if name == "variant":
        return np.arange(len(values), dtype=np.float32)
    if name in map(weight_name, config.weighed):
        return np.array(values, np.float32)
    agent = config.agent_with(name)
    return np.array([agent.encode(name, value) for value in values], np.float32)
