"""Makes an agent from its section of the config."""

import dataclasses
import inspect
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from evorl_ext import plugins
from evorl_ext.agents import Agent
from evorl_ext.agents.hyperparams import Choice, Maybe
from evorl_ext.config.agents import AgentConfig
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.errors import InputError
from evorl_ext.spaces import ObsSpec, action_dim, mixed_choices
from evorl_ext.trees import Tree

_FOR_BOTH = ("data_share", "explore_noise")  # an agent cannot know whether they are read


def build_agent(
    config: AgentConfig, obs_spec: ObsSpec, action_dim: int, choices: tuple[int, ...] = (), mixed: tuple[int, ...] = ()
) -> Agent:
    obs_dim, settings = obs_spec.size, {name: getattr(config, name) for name in config.SETTINGS}
    for name in config.PARTS:
        if (text := settings.pop(name)) is not None:
            settings[name] = _part(text, f"agent.{name}", obs_dim=obs_dim, action_dim=action_dim)
    try:
        return config.CLASS(
            obs_dim,
            action_dim,
            differentiable=False,
            choices=choices,
            mixed_choices=mixed,
            obs_spec=obs_spec,
            **settings,
        )
    except InputError as error:
        raise InputError(f"agent.{error}" if str(error).startswith(config.PARTS) else str(error)) from error


def build_agents(config: PBTRunConfig, spaces: Any) -> dict[str, Agent]:
    """Each group's, for a simulator or whatever has one's `obs_spec` and `actions`."""
    agents, actions = {}, spaces.actions
    for name, group in config.all_groups.items():
        group.agent.NEEDS.require(group.agent.name, actions.kind)
        agents[name] = build_agent(
            group.agent, spaces.obs_spec, action_dim(actions), actions.counts, mixed_choices(actions)
        )
        agents[name].check_search(config.possible(name))
    if len({agent.pixels for agent in agents.values()}) > 1:
        raise InputError("groups: the agents must all read images alike. Set agent.encoder=auto.")
    return agents


def _part(text: str, key: str, **sizes: int) -> Any:
    """A module's class is made into a module, with the sizes that it has fields for."""
    if not text.startswith(plugins.PREFIX):
        return text
    found = plugins.find(text, key)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        return found
    try:
        return found(**{field.name: sizes[field.name] for field in dataclasses.fields(found) if field.name in sizes})
    except TypeError as error:
        raise InputError(f"{key}: {error}. Give its fields, as in {text}(width=64).") from None


@dataclass(frozen=True)
class TypedHyperparams:
    """Makes what an agent takes from a search's float32 numbers. It is a value, so that runs can share a program."""

    config: type[AgentConfig]
    off: tuple[tuple[str, Any], ...] = ()  # those whose work no member needs, with their Python values

    @classmethod
    def of(cls, config: PBTRunConfig, group: str) -> "TypedHyperparams":
        agent, fixed = config.all_groups[group].agent, config.fixed(group)
        skippable = [name for name, declared in agent.DECLARED.items() if declared.skips_work and name in fixed]
        return cls(
            type(agent), tuple((name, fixed[name][0]) for name in skippable if set(fixed[name]) in ({None}, {0}))
        )

    def __call__(self, numbers: Mapping[str, Any]) -> Any:
        values = {name: self._typed(name, numbers[name]) for name in self.config.DECLARED}
        return self.config.CLASS.Hyperparams(**values | dict(self.off))

    def _typed(self, name: str, number: Any) -> Any:
        declared, number = self.config.DECLARED[name], jnp.asarray(number, jnp.float32)
        value = jnp.where(jnp.isfinite(number), number, 1) if declared.optional else number
        if declared.names:
            return Choice(value.astype(jnp.int32), declared.names)
        if self.config.options(name):
            value = value != 0
        elif self.config.is_integer(name):
            value = value.astype(jnp.int32)
        return Maybe(value, jnp.isfinite(number)) if declared.optional else value


def nnx_instances(agents: Mapping[str, Agent]) -> list[str]:
    """The settings that hold a module of Flax NNX whose weights are made already."""
    parts = [(name, value) for agent in agents.values() for name, value in vars(agent).items()]
    return [name for name, value in parts if plugins.nnx_class_of(value) is type(value)]


def untrained(agent: Agent, config: AgentConfig) -> Tree:
    """A state, to be looked at for its shapes."""
    return agent.init(jax.random.key(0), TypedHyperparams(type(config))(config.hyperparams(1)))


def check_ignored(config: PBTRunConfig, agents: dict[str, Agent], resuming: bool) -> list[str]:
    """Notes on hyperparameters that are given values, and that no agent would read.

    A search over one is an error, unless the run has already begun.
    """
    unread = {name: _unread(config, name, agent) for name, agent in agents.items()}
    notes = []
    for name, condition in {name: why for of_group in unread.values() for name, why in of_group.items()}.items():
        holders = {group: each.agent for group, each in config.all_groups.items() if name in each.agent.DECLARED}
        if any(name not in unread[group] for group in holders):
            continue
        for key, searched in (("pbt.space", config.pbt.space), ("grid.values", config.grid.values)):
            if name in searched and not resuming:
                raise InputError(
                    f"{key}.{name}: {name} is read only if {condition}, so this search would change nothing. "
                    f"Make that so, or stop the search with {key}.{name}=null."
                )
        if name in config.varied or any(
            getattr(held, name) != held.DECLARED[name].default for held in holders.values()
        ):
            notes.append(f"{name} has no effect: it is read only if {condition}.")
    return notes


def _unread(config: PBTRunConfig, group: str, agent: Agent) -> dict[str, str]:
    """The hyperparameters that a group never reads, each with the condition under which it would."""
    declared, possible, unread = config.all_groups[group].agent.DECLARED, config.possible(group), {}
    for name, declaration in declared.items():
        if name in _FOR_BOTH or (name == "n_step" and agent.needs.experience == "dataset"):
            if not (config.gathers and config.has_data):
                unread[name] = "the run has both a dataset and steps of its own"
        elif declaration.read_if is not None:
            condition, holds = declaration.read_if
            values = [
                possible[key] if key in declared else [getattr(agent, key)]
                for key in inspect.signature(holds).parameters
            ]
            if not any(itertools.starmap(holds, itertools.product(*values))):
                unread[name] = condition
    return unread
