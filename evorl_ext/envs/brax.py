"""brax environments. Its own wrappers reuse one first state and drop the final observation."""

import contextlib
import copy
import io
import operator
import warnings
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.envs import sketch
from evorl_ext.envs.base import Env
from evorl_ext.errors import InputError, import_extra, suggest
from evorl_ext.spaces import Box
from evorl_ext.trees import Tree

# Importing brax prints that warp is missing, which would spoil JSON on standard output.
with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
    envs, fluid = import_extra("brax.envs", "brax"), import_extra("brax.fluid", "brax")

# All of these take actions in [-1, 1]; those with other motor ranges rescale inside `step`.
NAMES = (
    "ant",
    "halfcheetah",
    "hopper",
    "humanoid",
    "humanoidstandup",
    "inverted_double_pendulum",
    "inverted_pendulum",
    "pusher",
    "reacher",
    "swimmer",
    "walker2d",
)
# What each parameter multiplies in the system. The first fields are for brax's own backends, and the others for MJX.
_FACTORS = {
    "mass": ("link.inertia.mass", "link.inertia.i", "body_mass", "body_inertia"),
    "friction": ("geom_friction",),
    "gear": ("actuator.gear", "actuator_gear"),
    "damping": ("dof.damping", "dof_damping"),
    "gravity": ("gravity", "opt.gravity"),
}
_MAXIMAL = ("spring", "positional")  # the backends that work in maximal coordinates


def _with_masses_as_used(system: Any) -> Any:
    """Those backends raise each mass to a power, most often 0, which would undo any factor."""
    inertia = system.link.inertia
    used = {"link.inertia.mass": inertia.mass ** (1 - system.spring_mass_scale)}
    used["link.inertia.i"] = inertia.i ** (1 - system.spring_inertia_scale)
    return system.tree_replace(used).replace(spring_mass_scale=0.0, spring_inertia_scale=0.0)


def _in_fluid(step: Callable[..., Any]) -> Callable[..., Any]:
    """brax's fluid model calls `clip(a_min=...)`, which JAX has dropped. It gets that back while the step is traced."""
    numpy = SimpleNamespace(**vars(jnp) | {"clip": lambda values, a_min: jnp.maximum(values, a_min)})

    def traced(*arguments: Any) -> Any:
        with mock.patch.object(fluid, "jp", numpy):
            return step(*arguments)

    return traced


def load(name: str, max_steps: int | None, kwargs: Mapping[str, Any]) -> Any:
    if name not in NAMES:
        known = [f"brax:{known}" for known in NAMES]
        raise InputError(f"env: unknown environment 'brax:{name}'. {suggest(f'brax:{name}', known)}")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*not actively being maintained")
            return envs.get_environment(name, **{"backend": "generalized", **kwargs})
    except ValueError as error:
        raise InputError(f"env_options.backend: brax:{name} cannot use it. {error}") from None


class Adapter(Env):
    def __init__(self, env: Any, max_steps: int | None) -> None:
        if env.unwrapped is not env:
            raise InputError(
                "env: brax's wrappers reuse one first state. Give the task from brax.envs.get_environment."
            )
        self.backend = env.backend
        self._env, self._factors = env, dict[str, Any]()
        # Jitted so that the physics is traced once, however often it is used.
        self._reset = jax.jit(lambda factors, key: self._with(factors).reset(key))
        self._step = jax.jit(self._stepped)
        self._model = env.sys.mj_model
        self.max_steps = max_steps or 1000
        self.obs_dim = self.obs_spec.size
        self.actions = Box(np.full(env.action_size, -1, np.float32), np.full(env.action_size, 1, np.float32))

    def varied(self, factors: Mapping[str, Any]) -> "Adapter":
        """With those of its system's parameters multiplied."""
        if unknown := [name for name in factors if name not in _FACTORS]:
            raise InputError(
                f"env_options.randomize: brax has no factor '{unknown[0]}'. {suggest(unknown[0], _FACTORS)}"
            )
        if "damping" in factors and self.backend in _MAXIMAL:
            raise InputError(
                f"env_options.randomize.damping: brax's {self.backend} backend does not read it. Unset it."
            )
        varied = copy.copy(self)
        varied._factors = dict(factors)
        return varied

    def _with(self, factors: Mapping[str, Any]) -> Any:
        env = copy.copy(self._env)
        if "mass" in factors and self.backend in _MAXIMAL:
            env.sys = _with_masses_as_used(env.sys)
        for name, factor in factors.items():
            env.sys = env.sys.tree_replace(
                {path: factor * operator.attrgetter(path)(env.sys) for path in _FACTORS[name]}
            )
        return env

    def _stepped(self, factors: Mapping[str, Any], state: Tree, action: jax.Array) -> Tree:
        env = self._with(factors)
        return (_in_fluid(env.step) if self._env.sys.enable_fluid else env.step)(state, action)

    def start(self, key: jax.Array) -> tuple[Tree, jax.Array]:
        state = self._reset(self._factors, key)
        return state, state.obs

    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Any, ...]:
        state = self._step(self._factors, simulator, action)
        return state, state.obs, state.reward, state.done, state.metrics

    def sketch(self, simulator: Tree) -> np.ndarray:
        return sketch.posed(self._model, np.asarray(simulator.pipeline_state.q))
