"""A user's own environment."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from evorl_ext import plugins
from evorl_ext.envs.base import Env
from evorl_ext.errors import InputError
from evorl_ext.spaces import Box, Discrete, MultiDiscrete


def own_env(name: str, max_steps: int | None, kwargs: Mapping[str, Any]) -> Env:
    cls = plugins.find_class(name, "env")
    if not issubclass(cls, Env):
        raise InputError(f"env: {name} must be a subclass of evorl_ext.Env.")
    try:
        env = cls(**kwargs)
    except TypeError as error:
        raise InputError(f"env: cannot make {name}: {error}. Its arguments come from env_options.kwargs.") from error
    fill = functools.partial(object.__setattr__, env)  # it may be a frozen dataclass
    fill("max_steps", max_steps or getattr(env, "max_steps", 0))
    if not env.max_steps:
        raise InputError(f"env: {name} has no time limit. Give it max_steps, or set env_options.max_steps.")
    actions = getattr(env, "actions", None)
    if isinstance(actions, Box):
        low, high = (np.atleast_1d(np.asarray(bound, np.float32)) for bound in (actions.low, actions.high))
        if low.shape != high.shape or not np.all((low < high) & np.isfinite(high - low)):
            raise InputError(f"env: the Box of {name} needs a finite low below a finite high for each entry.")
        fill("actions", Box.within(actions.low, actions.high, actions.dtype))
    elif not isinstance(actions, Discrete | MultiDiscrete):
        raise InputError(f"env: {name} needs `actions`: an evorl_ext.Box, Discrete or MultiDiscrete.")
    try:
        fill("obs_dim", env.obs_spec.size)
    except (TypeError, InputError) as error:
        raise InputError(
            f"env: the start of {name} must return a state and an observation of arrays: {error}"
        ) from error
    return env
