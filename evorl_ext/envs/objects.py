"""Tells which library a user's own environment comes from, and copies one that was given as an instance."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from evorl_ext.envs.instances import GlobalRandom, restored
from evorl_ext.errors import InputError

# By a package among an object's classes. The first that fits counts, as one library may build on the next.
_PACKAGES = {
    "evorl_ext": "evorl_ext",
    "envpool": "envpool",
    "gymnasium.vector": "vector",
    "gymnasium": "gymnasium",
    "craftax": "craftax",
    "gymnax": "gymnax",
    "jumanji": "jumanji",
    "navix": "navix",
    "pgx": "pgx",
    "mujoco_playground": "playground",
    "brax": "brax",
    "dm_control.rl": "dm_control",
}
_COMPARED_STEPS = 5


def library_of(given: Any) -> str | None:
    """Of an environment, its class, or a pair of one and its `EnvParams`."""
    if isinstance(given, tuple) and len(given) == 2:
        return library if (library := library_of(given[0])) in ("gymnax", "craftax") else None
    modules = [f"{cls.__module__}." for cls in (given if isinstance(given, type) else type(given)).__mro__]
    found = (name for package, name in _PACKAGES.items() if any(each.startswith(f"{package}.") for each in modules))
    return next(found, None)


def with_params(task: Any) -> tuple[Any, Any]:
    """An environment of gymnax's kind, and its `EnvParams`."""
    env, params = task if isinstance(task, tuple) else (task, task.default_params)
    if "_env" in vars(env):  # it would change `step` alone, which also resets, and so cannot be used
        raise InputError(f"env: the wrapper {type(env).__name__} would have no effect. Give the task without it.")
    return env, params


def copier(instance: Any, library: str) -> Callable[[], Any]:
    """A function that makes copies, so that the user's own instance is never trained in."""
    advice = "Give a function that makes it, in place of the instance."
    inner = getattr(instance, "unwrapped", instance)
    if library == "vector" and hasattr(instance, "processes"):  # Gymnasium's AsyncVectorEnv
        kind, makers, mode = type(instance), instance.env_fns, instance.autoreset_mode
        return lambda: kind(makers, autoreset_mode=mode)
    try:
        spent = {id(inner.env_fns): ()} if hasattr(inner, "env_fns") else {}  # `make_vec` leaves a generator there
        copied = copy.deepcopy(instance, spent)
    except Exception as error:  # whatever it holds
        raise InputError(f"env: a run needs several of it, and it cannot be copied ({error!r}). {advice}") from error
    one, other = instance, copied
    if library == "vector" and hasattr(inner, "envs"):
        one, other = inner.envs[0], copied.unwrapped.envs[0]
    # MuJoCo's and Box2D's are copied by their constructor's arguments, which loses any later change.
    if hasattr(getattr(one, "unwrapped", None), "_ezpickle_args") and not _are_alike(one, other):
        raise InputError(f"env: a run needs several of it, and a copy loses what was changed in it. {advice}")
    return lambda: copy.deepcopy(copied)


def _are_alike(one: Any, other: Any) -> bool:
    from gymnasium.utils.env_checker import data_equivalence

    def first_steps(env: Any) -> list[Any]:
        with restored(), GlobalRandom(0):
            env.action_space.seed(0)
            env.reset(seed=0)
            steps = [env.step(env.action_space.sample()) for _ in range(_COMPARED_STEPS)]
        return [(step[0], np.float64(step[1])) for step in steps]

    return data_equivalence(first_steps(one), first_steps(other))
