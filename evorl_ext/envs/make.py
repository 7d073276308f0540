"""Simulators by name. An adapter is imported only when it is used, as each takes seconds."""

import copy
import dataclasses
import functools
import importlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from evorl_ext import plugins
from evorl_ext.action_parts import composed
from evorl_ext.envs.base import Env
from evorl_ext.envs.horizon import measured_horizon
from evorl_ext.envs.host import HostEnv, Randomization
from evorl_ext.envs.instances import GlobalRandom, restored
from evorl_ext.envs.objects import copier, library_of
from evorl_ext.envs.randomized import Randomized
from evorl_ext.envs.simulator import Simulator
from evorl_ext.envs.wrappers import HiddenObs, MaskedEnv
from evorl_ext.errors import InputError, suggest
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.spaces import USUAL_MASK, Actions, Box, Discrete, Mixed, MultiDiscrete, usual_mask

_IN_JAX = ("gymnax", "brax", "playground", "jumanji", "navix", "craftax", "pgx")
_ON_HOST = ("gymnasium", "vector", "dm_control")  # those whose instances are made by calling a function again
_WITH_MASKS = ("jumanji", "pgx")
FAMILIES = (*_IN_JAX, "gymnasium", "dm_control", "envpool", "python")


def make_env(
    name: Any,
    *,
    max_steps: int | None = None,
    backend: str | None = None,
    hide_obs: Sequence[int] = (),
    kwargs: Any = None,
    action_mask: str | None = None,
    inspect_obs: bool = True,
) -> Any:
    """Make a simulator, for `run_episodes`, `collect` or a loop of your own.

    Args:
        name: A library and one of its tasks, such as `gymnasium:Hopper-v5` or `jumanji:Snake-v1`. Or an environment of
            your own or of one of those libraries: its class, an instance, or a function that makes one.
        max_steps: The time limit, in place of its own.
        backend: brax's physics.
        hide_obs: Entries of the observation to hide, counted from 0.
        kwargs: Its arguments: a dict, or one of gymnax's `EnvParams`.
        action_mask: The part of the observation, or the entry of Gymnasium's `info`, that flags the legal actions.
            That of Jumanji or Pgx is used without being named.
        inspect_obs: Whether to look for grids of categories and for text. It must be as in a policy's run.

    Returns:
        An `Env` if it is written in JAX, and else a `HostEnv`, which cannot be stepped under `jit`.

    Examples:
        >>> import evorl_ext
        >>> env = evorl_ext.make_env("gymnasium:CartPole-v1", max_steps=50)
        >>> env.obs_dim, env.max_steps
        (4, 50)
    """
    name = name if isinstance(name, str) else plugins.name_of(name)
    kwargs = vars(kwargs) if dataclasses.is_dataclass(kwargs) else kwargs or {}
    finds_mask = False if action_mask else None
    return make_simulator(name, max_steps, backend, hide_obs, kwargs, action_mask, finds_mask, inspects=inspect_obs)


def make_simulator(
    name: str,
    max_steps: int | None,
    backend: str | None,
    hide_obs: Sequence[int],
    kwargs: Mapping[str, Any],
    mask: str | None = None,
    finds_mask: bool | None = False,
    obs_keys: Sequence[str] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    inspects: bool = True,
) -> Simulator:
    """With `finds_mask`, a mask of the usual name is used; None uses that of a library which always means it.

    `obs_keys` picks entries of Gymnasium's dicts, and `inspects` looks for grids and text in them.
    The parameters in `ranges` are drawn for each episode.
    """
    library, colon, task = name.partition(":")
    if not colon:
        raise InputError(f"env: '{name}' needs its library in front, as in gymnax:Pendulum-v1 or brax:hopper.")
    if library not in FAMILIES:
        raise InputError(f"env: unknown environment library '{library}' in '{name}'. {suggest(library, FAMILIES)}")
    if backend is not None and library != "brax":
        raise InputError(f"env_options.backend: only brax has backends. Set it to null for {name}.")
    given = None
    if library == "python":
        library, given = _users_object(name, kwargs)
    finds_mask = library in _WITH_MASKS if finds_mask is None else finds_mask
    finds_mask = finds_mask and not hide_obs  # what is left has no parts

    simulator: Any
    if library == "evorl_ext":
        simulator = _users_simulator(name, given, max_steps)
    elif library in _IN_JAX:
        simulator = _from_a_jax_library(
            library, task, given, max_steps, {**kwargs, "backend": backend} if backend else kwargs
        )
    elif library == "dm_control":
        from evorl_ext.envs.dm_control import ControlEnv

        simulator = ControlEnv(name, max_steps, kwargs, given)
    else:
        kind, source = _gymnasium_kind(library, task, given)
        id = name.removeprefix("gymnasium:")
        simulator = kind(id, max_steps, obs_keys, kwargs, mask, finds_mask, inspects, source)

    notes, usual = list(simulator.reading_notes), usual_mask(simulator.obs_spec, simulator.actions)
    if finds_mask:
        mask = usual
    if finds_mask and not mask and USUAL_MASK in simulator.obs_spec.names:
        notes.append(f"Warning: {USUAL_MASK} is no flag for each option of a discrete action, so it is not kept to.")
    if not simulator.max_steps:
        Softmaxes.of(simulator.actions.counts, simulator.obs_spec, mask)  # making them checks the mask
        horizon, note = measured_horizon(simulator, name, mask or usual)
        object.__setattr__(simulator, "max_steps", horizon)
        notes.append(note)
    if ranges:
        simulator = _randomized(simulator, name, ranges, kwargs)
    if hide_obs and isinstance(simulator, HostEnv):
        simulator.hide(hide_obs)
    elif hide_obs:
        simulator = HiddenObs(simulator, hide_obs)
    softmaxes = Softmaxes.of(simulator.actions.counts, simulator.obs_spec, mask) if mask else None
    if isinstance(simulator, HostEnv):
        simulator.mask_name = mask
    elif softmaxes:
        simulator = MaskedEnv(simulator, softmaxes, mask)
    object.__setattr__(simulator, "reading_notes", tuple(notes))
    return simulator


def _randomized(simulator: Any, name: str, ranges: Mapping[str, tuple[float, float]], kwargs: Mapping[str, Any]) -> Any:
    is_users = name.startswith(plugins.PREFIX) and type(simulator) is plugins.find(name, "env")
    if not (is_users or getattr(simulator, "varied", None)):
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


def _users_object(name: str, kwargs: Mapping[str, Any]) -> tuple[str, Any]:
    """Its library, and the environment or, for a library on the host, a function that makes one."""
    found = plugins.find(name, "env")
    library = library_of(found)
    if isinstance(found, type) and library is None:
        raise InputError(f"env: {name} must be a subclass of evorl_ext.Env, evorl_ext.HostEnv or gymnasium.Env.")
    if isinstance(found, type) and library in _ON_HOST:
        return library, found
    if isinstance(found, type) or (callable(found) and library is None):
        library = _known_library(name, made := _called(name, found, kwargs))
        if library not in _ON_HOST:
            return library, made
        made.close()
        return library, found
    if kwargs:
        raise InputError(f"env_options.kwargs: {name} is made already, so it takes no arguments. Give its class.")
    library = _known_library(name, found)
    return library, copier(found, library) if library in _ON_HOST else found


def _known_library(name: str, made: Any) -> str:
    if (library := library_of(made)) is None or (library == "evorl_ext" and not isinstance(made, Env | HostEnv)):
        raise InputError(
            f"env: {name} gives a {type(made).__name__}. It must be an evorl_ext.Env or HostEnv, a gymnasium.Env, "
            f"or an environment of {', '.join(FAMILIES[:-1])}."
        )
    return library


def _called(name: str, maker: Any, kwargs: Mapping[str, Any]) -> Any:
    try:
        needs_a_width = "num_envs" in inspect.signature(maker).parameters and not isinstance(maker, type)
        with restored(), GlobalRandom(0):
            return maker(**{"num_envs": 1, **kwargs} if needs_a_width else kwargs)
    except TypeError as error:
        raise InputError(f"env: cannot make {name}: {error}. Its arguments come from env_options.kwargs.") from error
    except Exception as error:  # it is the user's own code
        raise InputError(f"env: cannot make {name}: {' '.join(str(error).split())[:300] or repr(error)}") from error


def _gymnasium_kind(library: str, task: str, given: Any) -> tuple[Any, Any]:
    """The adapter's class, and what makes its instances if its name does not say."""
    if library == "envpool":
        from evorl_ext.envs import envpool

        return envpool.PoolSimulator, envpool.pool_maker(task) if given is None else envpool.maker_like(given)
    if library == "vector":
        from evorl_ext.envs.gymnasium_vector import VectorSimulator

        return VectorSimulator, given
    from evorl_ext.envs.gymnasium import GymnasiumEnv

    return GymnasiumEnv, given


def _from_a_jax_library(library: str, task: str, given: Any, max_steps: int | None, kwargs: Mapping[str, Any]) -> Env:
    """Each has a module here, whose `load` makes a task by its name, and whose `Adapter` takes one."""
    module = importlib.import_module(f"{__package__}.{library}")
    if given is None:
        try:
            given = module.load(task, max_steps, kwargs)
        except InputError:
            raise
        except (TypeError, AttributeError, OSError) as error:
            key = "env_options.kwargs" if kwargs else "env"
            raise InputError(f"{key}: cannot make {library}:{task}: {error}.") from error
    return module.Adapter(given, max_steps)


def _users_simulator(name: str, given: Any, max_steps: int | None) -> Simulator:
    simulator = copy.copy(given)
    vars(simulator).update(vars(given))  # with what a worker would not be sent
    for live in ("host_stepper", "instances", "_spare"):  # these stay with the user's own
        vars(simulator).pop(live, None)
    fill = functools.partial(object.__setattr__, simulator)  # it may be a frozen dataclass
    fill("max_steps", max_steps or getattr(simulator, "max_steps", 0))
    actions = getattr(simulator, "actions", None)
    if isinstance(actions, Mapping | tuple):
        actions = jax.tree.map(functools.partial(_checked_space, name), actions)
        fill("actions", composed(actions))
    else:
        fill("actions", _checked_space(name, actions))
    try:
        fill("obs_dim", simulator.obs_spec.size)
    except (TypeError, InputError) as error:
        wanted = "a state and an observation" if simulator.is_compiled else "an observation"
        raise InputError(f"env: the start of {name} must return {wanted} of arrays: {error}") from error
    if isinstance(simulator, HostEnv):
        simulator.name = name
    return simulator


def _checked_space(name: str, space: Any) -> Actions:
    if isinstance(space, Mixed | Discrete | MultiDiscrete):
        return space
    if not isinstance(space, Box):
        raise InputError(
            f"env: {name} needs `actions`: an evorl_ext.Box, Discrete or MultiDiscrete, or a dict of those."
        )
    low, high = (np.atleast_1d(np.asarray(bound, np.float32)) for bound in (space.low, space.high))
    if low.shape != high.shape or not np.all((low < high) & np.isfinite(high - low)):
        raise InputError(f"env: the Box of {name} needs a finite low below a finite high for each entry.")
    return Box.within(space.low, space.high, space.dtype)
