"""Derives the `agent` section from an agent's class, and builds the agent from that section."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from pydantic import Field, create_model

from evorl_ext import plugins
from evorl_ext.agents import Agent, Hyperparams, Needs, built_in
from evorl_ext.agents.base import OF_THE_TASK
from evorl_ext.agents.declare import Declared, declarations
from evorl_ext.agents.hyperparams import Choice, Maybe
from evorl_ext.agents.own import OwnAgent
from evorl_ext.config.agents import TRACED, AgentConfig
from evorl_ext.errors import InputError, suggest
from evorl_ext.spaces import ObsSpec

_SIZES = ("obs_dim", "action_dim")


def agent_config(name: object) -> type[AgentConfig]:
    """For a value of `agent.name`."""
    if str(name).startswith(plugins.PREFIX):
        return _config_of(plugins.find_class(str(name), "agent.name"), str(name))
    if str(name) not in built_in():
        raise InputError(f"agent.name: unknown agent '{name}'. {suggest(name, [*built_in(), 'rnn'])}")
    return _config_of(built_in()[str(name)], str(name))


def build_agent(config: AgentConfig, obs_spec: ObsSpec, action_dim: int, choices: tuple[int, ...] = ()) -> Agent:
    obs_dim, settings = obs_spec.size, {name: getattr(config, name) for name in config.SETTINGS}
    if not issubclass(config.CLASS, Agent):
        return OwnAgent(obs_dim, action_dim, config.CLASS, tuple(settings.items()))
    for name in config.PARTS:
        if (text := settings.pop(name)) is not None:
            settings[name] = _part(text, f"agent.{name}", obs_dim=obs_dim, action_dim=action_dim)
    try:
        return config.CLASS(obs_dim, action_dim, differentiable=False, choices=choices, obs_spec=obs_spec, **settings)
    except InputError as error:
        raise InputError(f"agent.{error}" if str(error).startswith(config.PARTS) else str(error)) from error


@dataclass(frozen=True)
class HyperparamTypes:
    """`as_hyperparams` as a value, so that runs of the same agent can share a compiled program."""

    config: type[AgentConfig]
    off: tuple[tuple[str, Any], ...]

    def __call__(self, numbers: Mapping[str, Any]) -> Any:
        return as_hyperparams(self.config, dict(self.off), numbers)


def as_hyperparams(config: AgentConfig | type[AgentConfig], off: Mapping[str, Any], numbers: Mapping[str, Any]) -> Any:
    """What the agent takes, from the search's float32 `numbers`. Those in `off` have that value for every member."""
    if not issubclass(config.CLASS, Agent):
        return numbers

    def typed(name: str, own: Declared) -> Any:
        number = jnp.asarray(numbers[name], jnp.float32)
        value = jnp.where(jnp.isfinite(number), number, 1) if own.optional else number
        if own.names:
            return Choice(value.astype(jnp.int32), own.names)
        value = value != 0 if config.options(name) else value.astype(jnp.int32) if config.is_integer(name) else value
        return Maybe(value, jnp.isfinite(number)) if own.optional else value

    return config.CLASS.Hyperparams(**{name: typed(name, own) for name, own in config.DECLARED.items()} | dict(off))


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


@functools.cache
def _config_of(cls: Any, name: str) -> type[AgentConfig]:
    typed = issubclass(cls, Agent)
    settings, hyperparams = _declared(cls, name) if typed else _plain(cls, name)
    for key, own in (settings | hyperparams).items():
        taken = key in ("name", "variant", "discount_g") or key.startswith("_") or hasattr(AgentConfig, key)
        if taken or (key == "batch_size" and (key in hyperparams or type(own.default) is not int)):
            raise InputError(f"agent.name: {name} cannot use the name '{key}', which the config needs. Rename it.")
    fields: Any = {key: _part_field(own) if own.part else own.field() for key, own in settings.items()}
    fields |= {key: own.field(json_schema_extra=TRACED) for key, own in hyperparams.items()}
    config = create_model(cls.__name__, __base__=AgentConfig, name=(str, name), **fields)
    config.CLASS, config.SETTINGS = cls, tuple(settings)
    config.PARTS = tuple(key for key, own in settings.items() if own.part)
    config.DECLARED = hyperparams if typed else {}
    config.VARIANTS = {"default": {}, **(cls.variants if typed else {})}
    config.NEEDS = cls.needs if typed else Needs("replay" if hasattr(cls, "explore") else "dataset")
    return config


def _part_field(own: Declared) -> tuple[Any, Any]:
    """A config holds a part's name, and null leaves it to the agent."""
    if own.names:
        return Literal[own.names] | plugins.Name, Field(own.default, description=own.doc)
    return plugins.Name | None, Field(None, description=own.doc)


def _declared(cls: Any, name: str) -> tuple[dict[str, Declared], dict[str, Declared]]:
    """A subclass of `Agent`: its settings and its hyperparameters."""
    if "__dataclass_fields__" not in vars(cls) and inspect.get_annotations(cls):
        raise InputError(f"agent.name: {name} has fields, so it needs the decorator @dataclass(frozen=True).")
    if inspect.isabstract(cls):
        raise InputError(f"agent.name: {name} has no {min(cls.__abstractmethods__)} method.")
    if not isinstance(getattr(cls, "needs", None), Needs) or cls.needs.experience not in (
        "dataset",
        "replay",
        "rollout",
    ):
        raise InputError(
            f"agent.name: {name} must declare needs = Needs('dataset'), Needs('replay') or Needs('rollout')."
        )
    if not issubclass(getattr(cls, "Hyperparams", object), Hyperparams):
        raise InputError(f"agent.name: {name} must hold a subclass of evorl_ext.agents.Hyperparams as Hyperparams.")
    settings, hyperparams = dict(declarations(cls)), declarations(cls.Hyperparams)
    for key in ("differentiable", *OF_THE_TASK):
        del settings[key]
    for kind, allowed in ((cls, _SIZES), (cls.Hyperparams, ())):
        if bare := [f.name for f in dataclasses.fields(kind) if f.name not in (*declarations(kind), *allowed)]:
            raise InputError(f"agent.name: {name} needs a default for '{bare[0]}'.")
    return settings, hyperparams


def _plain(cls: type, name: str) -> tuple[dict[str, Declared], dict[str, Declared]]:
    """Any other class: its arguments are settings, and its `HYPERPARAMS` can be searched."""
    if missing := [method for method in ("init", "update", "act") if not callable(getattr(cls, method, None))]:
        raise InputError(f"agent.name: {name} has no {missing[0]} method. An agent needs init, update and act.")
    arguments, settings, hyperparams = dict(inspect.signature(cls).parameters), {}, {}
    if not all(arguments.pop(size, None) for size in _SIZES):
        raise InputError(f"agent.name: {name} must take the arguments obs_dim and action_dim.")
    for key, argument in arguments.items():
        if not isinstance(default := argument.default, int | float | str | tuple):
            raise InputError(f"agent.name: {name} needs a number, a string or a tuple as the default of '{key}'.")
        kind = float if argument.annotation in (float, "float") else type(default)
        settings[key] = Declared(annotation=kind, default=default)
    for key, default in getattr(cls, "HYPERPARAMS", {}).items():
        if key in settings or not isinstance(default, int | float):
            raise InputError(f"agent.name: HYPERPARAMS['{key}'] of {name} must be a number, and not an argument too.")
        hyperparams[key] = Declared(annotation=float, default=float(default))
    return settings, hyperparams
