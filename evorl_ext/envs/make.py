"""Simulators by name. An adapter is imported only when it is used, as each takes seconds."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evorl_ext import plugins
from evorl_ext.envs.base import Env
from evorl_ext.envs.host import HostEnv, Randomization
from evorl_ext.envs.instances import GlobalRandom, restored
from evorl_ext.envs.randomized import Randomized
from evorl_ext.envs.simulator import Simulator
from evorl_ext.envs.wrappers import HiddenObs, MaskedEnv
from evorl_ext.errors import InputError, suggest
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.spaces import Box, Discrete, MultiDiscrete, usual_mask

FAMILIES = ("gymnax", "brax", "playground", "gymnasium", "dm_control", "python")


def make_env(
    name: Any,
    *,
    max_steps: int | None = None,
    backend: str | None = None,
    hide_obs: Sequence[int] = (),
    kwargs: Any = None,
    action_mask: str | None = None,
) -> Any:
    """Make a simulator, for `run_episodes`, `collect` or a loop of your own.

    Args:
        name: `gymnax:ID`, `brax:NAME`, `playground:NAME`, `gymnasium:ID` or `dm_control:DOMAIN-TASK`; or your own
            class; or a function that returns a Gymnasium environment.
        max_steps: The time limit, in place of its own.
        backend: brax's physics.
        hide_obs: Entries of the observation to hide, counted from 0.
        kwargs: Its arguments: a dict, or one of gymnax's `EnvParams`.
        action_mask: The part of the observation, or the entry of Gymnasium's `info`, that flags the legal actions.

    Returns:
        An `Env` if it is written in JAX, and else a `HostEnv`, which cannot be stepped under `jit`.

    Example:
        >>> import evorl_ext
        >>> env = evorl_ext.make_env("gymnasium:CartPole-v1", max_steps=50)
        >>> env.obs_dim, env.max_steps
        (4, 50)
    """
    name = name if isinstance(name, str) else plugins.name_of(name)
    kwargs = vars(kwargs) if dataclasses.is_dataclass(kwargs) else kwargs or {}
    return make_simulator(name, max_steps, backend, hide_obs, kwargs, action_mask)


def make_simulator(
    name: str,
    max_steps: int | None,
    backend: str | None,
    hide_obs: Sequence[int],
    kwargs: Mapping[str, Any],
    mask: str | None = None,
    finds_mask: bool = False,
    obs_keys: Sequence[str] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
) -> Simulator:
    """With `finds_mask`, a mask of the usual name is used. `obs_keys` picks entries of Gymnasium's dicts.

    The parameters in `ranges` are drawn for each episode.
    """
    family, colon, task = name.partition(":")
    if not colon:
        raise InputError(f"env: '{name}' needs its library in front, as in gymnax:Pendulum-v1 or brax:hopper.")
    if family not in FAMILIES:
        raise InputError(f"env: unknown environment library '{family}' in '{name}'. {suggest(family, FAMILIES)}")
    if backend is not None and family != "brax":
        raise InputError(f"env_options.backend: only brax has backends. Set it to null for {name}.")

    simulator: Any
    finds_mask = finds_mask and not hide_obs  # what is left has no parts
    if family == "gymnasium" or (family == "python" and _makes_a_gymnasium_env(plugins.find(name, "env"))):
        from evorl_ext.envs.gymnasium import GymnasiumEnv

        simulator = GymnasiumEnv(name.removeprefix("gymnasium:"), max_steps, obs_keys, kwargs, mask, finds_mask)
    elif family == "dm_control":
        from evorl_ext.envs.dm_control import ControlEnv

        simulator = ControlEnv(task, max_steps, kwargs)
    elif family == "python":
        simulator = _users_simulator(name, max_steps, kwargs)
    else:
        simulator = _from_a_jax_library(family, task, max_steps, backend, kwargs)

    if ranges:
        simulator = _randomized(simulator, name, ranges, kwargs)
    if hide_obs and isinstance(simulator, HostEnv):
        simulator.hide(hide_obs)
    elif hide_obs:
        simulator = HiddenObs(simulator, hide_obs)
    if finds_mask:
        mask = usual_mask(simulator.obs_spec, simulator.actions)
    softmaxes = Softmaxes.of(simulator.actions.counts, simulator.obs_spec, mask) if mask else None
    if isinstance(simulator, HostEnv):
        simulator.mask_name = mask
        return simulator
    return MaskedEnv(simulator, softmaxes, mask) if softmaxes else simulator


def _randomized(simulator: Any, name: str, ranges: Mapping[str, tuple[float, float]], kwargs: Mapping[str, Any]) -> Any:
    is_users = name.startswith(plugins.PREFIX) and type(simulator) is plugins.find(name, "env")
    if not (is_users or hasattr(simulator, "varied")):
        raise InputError(f"env_options.randomize: {name} has no parameters that can be drawn. Unset it.")
    varied = functools.partial(_made_with, type(simulator), kwargs) if is_users else simulator.varied
    if isinstance(simulator, Env):
        return Randomized(simulator, ranges, varied)
    for end in range(2):
        values = {key: ends[end] for key, ends in ranges.items()}
        try:
            with restored(), GlobalRandom(0):
                maker = varied(values)
                simulator.flatten(maker.start(instance := maker.make(), 0))
                maker.close(instance)
        except Exception as error:  # it is the simulator's own code
            said = " ".join(str(error).split())[:300]
            raise InputError(f"env_options.randomize: cannot make {name} with {values}: {said}") from error
    simulator.randomization = Randomization(ranges, varied)
    return simulator


def _made_with(cls: type, kwargs: Mapping[str, Any], values: Mapping[str, Any]) -> Any:
    return cls(**{**kwargs, **values})


def _makes_a_gymnasium_env(found: Any) -> bool:
    return hasattr(found, "unwrapped") if isinstance(found, type) else callable(found)


def _from_a_jax_library(
    family: str, task: str, max_steps: int | None, backend: str | None, kwargs: Mapping[str, Any]
) -> Env:
    if family == "brax":
        from evorl_ext.envs.brax import BraxEnv

        return BraxEnv(task, max_steps, backend, kwargs)
    if family == "gymnax":
        from evorl_ext.envs.gymnax import GymnaxEnv

        return GymnaxEnv(task, max_steps, kwargs)
    assert family == "playground"
    from evorl_ext.envs.playground import PlaygroundEnv

    return PlaygroundEnv(task, max_steps, kwargs)


def _users_simulator(name: str, max_steps: int | None, kwargs: Mapping[str, Any]) -> Simulator:
    cls = plugins.find_class(name, "env")
    if not issubclass(cls, Env | HostEnv):
        raise InputError(f"env: {name} must be a subclass of evorl_ext.Env, evorl_ext.HostEnv or gymnasium.Env.")
    try:
        simulator = cls(**kwargs)
    except TypeError as error:
        raise InputError(f"env: cannot make {name}: {error}. Its arguments come from env_options.kwargs.") from error
    fill = functools.partial(object.__setattr__, simulator)  # it may be a frozen dataclass
    fill("max_steps", max_steps or getattr(simulator, "max_steps", 0))
    if not simulator.max_steps:
        raise InputError(f"env: {name} has no time limit. Give it max_steps, or set env_options.max_steps.")
    actions = getattr(simulator, "actions", None)
    if isinstance(actions, Box):
        low, high = (np.atleast_1d(np.asarray(bound, np.float32)) for bound in (actions.low, actions.high))
        if low.shape != high.shape or not np.all((low < high) & np.isfinite(high - low)):
            raise InputError(f"env: the Box of {name} needs a finite low below a finite high for each entry.")
        fill("actions", Box.within(actions.low, actions.high, actions.dtype))
    elif not isinstance(actions, Discrete | MultiDiscrete):
        raise InputError(f"env: {name} needs `actions`: an evorl_ext.Box, Discrete or MultiDiscrete.")
    try:
        fill("obs_dim", simulator.obs_spec.size)
    except (TypeError, InputError) as error:
        wanted = "a state and an observation" if simulator.is_compiled else "an observation"
        raise InputError(f"env: the start of {name} must return {wanted} of arrays: {error}") from error
    if isinstance(simulator, HostEnv):
        simulator.name = name
    return simulator
