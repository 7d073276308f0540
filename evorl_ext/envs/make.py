"""Environments by name. An adapter is imported only when it is used, as each takes seconds."""

from collections.abc import Mapping, Sequence
from typing import Any

from evorl_ext import plugins
from evorl_ext.envs.base import Env
from evorl_ext.envs.hidden import HiddenObs
from evorl_ext.envs.own import own_env
from evorl_ext.errors import InputError, suggest

FAMILIES = ("gymnax", "brax", "playground", "gymnasium", "python")


def make_env(
    name: str,
    max_steps: int | None = None,
    backend: str | None = None,
    hide_obs: Sequence[int] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Env:
    """An environment that can be compiled, by its `env` key."""
    if backend is not None and name.partition(":")[0] in FAMILIES and not name.startswith("brax:"):
        raise InputError(f"env_options.backend: only brax has backends. Set it to null for {name}.")
    own = name.startswith(plugins.PREFIX)
    env = own_env(name, max_steps, kwargs or {}) if own else _adapter(name, max_steps, backend)
    return HiddenObs(env, hide_obs) if hide_obs else env


def _adapter(name: str, max_steps: int | None, backend: str | None) -> Env:
    family, colon, task = name.partition(":")
    if not colon:
        raise InputError(f"env: '{name}' needs its library in front, as in gymnax:Pendulum-v1 or brax:hopper.")
    if family == "brax":
        from evorl_ext.envs.brax import BraxEnv

        return BraxEnv(task, max_steps, backend)
    if family == "playground":
        from evorl_ext.envs.playground import PlaygroundEnv

        return PlaygroundEnv(task, max_steps)
    if family == "gymnax":
        from evorl_ext.envs.gymnax import GymnaxEnv

        return GymnaxEnv(task, max_steps)
    raise InputError(f"env: unknown environment library '{family}' in '{name}'. {suggest(family, FAMILIES)}")
