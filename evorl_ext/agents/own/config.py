"""Makes an `agent` section from a class: its arguments are settings, and its `HYPERPARAMS` can be searched."""

import functools
import inspect
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import create_model

from evorl_ext import plugins
from evorl_ext.agents.config import AgentConfig, traced
from evorl_ext.errors import InputError

if TYPE_CHECKING:
    from evorl_ext.agents.own.agent import OwnAgent

_SIZES = ("obs_dim", "action_dim")


class OwnConfig(AgentConfig):
    CLASS: ClassVar[type]
    SETTINGS: ClassVar[tuple[str, ...]]

    def build(self, obs_dim: int, action_dim: int, unused: frozenset[str] = frozenset()) -> "OwnAgent":
        from evorl_ext.agents.own.agent import OwnAgent

        settings = {name: getattr(self, name) for name in self.SETTINGS}
        return OwnAgent(self, obs_dim, action_dim, self.CLASS(obs_dim=obs_dim, action_dim=action_dim, **settings))


def own_config(name: str) -> type[OwnConfig]:
    return _config_of(plugins.find(name, "agent.name"), name)


@functools.cache
def _config_of(cls: type, name: str) -> type[OwnConfig]:
    if missing := [method for method in ("init", "update", "act") if not callable(getattr(cls, method, None))]:
        raise InputError(f"agent.name: {name} has no {missing[0]} method. An agent needs init, update and act.")
    arguments = dict(inspect.signature(cls).parameters)
    if not all(arguments.pop(size, None) for size in _SIZES):
        raise InputError(f"agent.name: {name} must take the arguments obs_dim and action_dim.")

    fields: dict[str, Any] = {}
    for key, argument in arguments.items():
        if not isinstance(default := argument.default, int | float | str | tuple):
            raise InputError(f"agent.name: {name} needs a number, a string or a tuple as the default of '{key}'.")
        fields[key] = (float if argument.annotation in (float, "float") else type(default), default)
    for key, default in getattr(cls, "HYPERPARAMS", {}).items():
        if key in fields or not isinstance(default, int | float):
            raise InputError(f"agent.name: HYPERPARAMS['{key}'] of {name} must be a number, and not an argument too.")
        fields[key] = (float, traced(float(default), "The agent's own."))
    for key, (_, default) in fields.items():
        taken = key in ("name", "variant", "discount_g") or key.startswith("_") or hasattr(OwnConfig, key)
        if taken or (key == "batch_size" and type(default) is not int):
            raise InputError(f"agent.name: {name} cannot use the name '{key}', which the config needs. Rename it.")

    config = create_model(cls.__name__, __base__=OwnConfig, **fields)
    config.CLASS, config.SETTINGS, config.ONLINE = cls, tuple(arguments), hasattr(cls, "explore")
    return config
