"""Environments by name. An adapter is imported only when it is used, as each takes seconds."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from evorl_ext import plugins
from evorl_ext.envs.base import Env
from evorl_ext.envs.hidden import HiddenObs
from evorl_ext.envs.own import own_env
from evorl_ext.errors import InputError, suggest

FAMILIES = ("gymnax", "brax", "playground", "gymnasium", "python")


def make_env(
    name: str | type,
    *,
    max_steps: int | None = None,
    backend: str | None = None,
    hide_obs: Sequence[int] = (),
    kwargs: Any = None,
) -> Env:
    """An environment that can be compiled: `gymnax:ID`, `brax:NAME`, `playground:NAME`, or your own class.

    The options are those of the config's `env_options`. `kwargs` is a dict, or one of gymnax's `EnvParams`.
    """
    name = plugins.name_of(name) if isinstance(name, type) else name
    kwargs = vars(kwargs) if dataclasses.is_dataclass(kwargs) else kwargs or {}
    if backend is not None and name.partition(":")[0] in FAMILIES and not name.startswith("brax:"):
        raise InputError(f"env_options.backend: only brax has backends. Set it to null for {name}.")
    own = name.startswith(plugins.PREFIX)
    env = own_env(name, max_steps, kwargs) if own else _adapter(name, max_steps, backend, kwargs)
    return HiddenObs(env, hide_obs) if hide_obs else env


def _adapter(name: str, max_steps: int | None, backend: str | None, kwargs: Mapping[str, Any]) -> Env:
    family, colon, task = name.partition(":")
    if not colon:
        raise InputError(f"env: '{name}' needs its library in front, as in gymnax:Pendulum-v1 or brax:hopper.")
    if family == "brax":
        from evorl_ext.envs.brax import BraxEnv

        return BraxEnv(task, max_steps, backend, kwargs)
    if family == "gymnasium":
        raise InputError(f"env: {name} steps on the host, and make_env is for environments written in JAX.")
    if family == "playground":
        if kwargs:
            raise InputError("env_options.kwargs: Playground's tasks take none.")
        from evorl_ext.envs.playground import PlaygroundEnv

        return PlaygroundEnv(task, max_steps)
    if family == "gymnax":
        from evorl_ext.envs.gymnax import GymnaxEnv

        return GymnaxEnv(task, max_steps, kwargs)
    raise InputError(f"env: unknown environment library '{family}' in '{name}'. {suggest(family, FAMILIES)}")
