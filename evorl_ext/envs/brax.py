"""brax environments. Its own wrappers reuse one first state and drop the final observation."""

import contextlib
import io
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


def _in_fluid(step: Callable[..., Any]) -> Callable[..., Any]:
    """brax's fluid model calls `clip(a_min=...)`, which JAX has dropped. It gets that back while the step is traced."""
    numpy = SimpleNamespace(**vars(jnp) | {"clip": lambda values, a_min: jnp.maximum(values, a_min)})

    def traced(*arguments: Any) -> Any:
        with mock.patch.object(fluid, "jp", numpy):
            return step(*arguments)

    return traced


class BraxEnv(Env):
    def __init__(self, name: str, max_steps: int | None, backend: str | None, kwargs: Mapping[str, Any]) -> None:
        if name not in NAMES:
            known = [f"brax:{known}" for known in NAMES]
            raise InputError(f"env: unknown environment 'brax:{name}'. {suggest(f'brax:{name}', known)}")
        self.backend = backend or "generalized"
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", message=".*not actively being maintained")
                env = envs.get_environment(name, backend=self.backend, **kwargs)
        except ValueError as error:
            raise InputError(f"env_options.backend: brax:{name} cannot use it. {error}") from None
        except TypeError as error:
            raise InputError(f"env_options.kwargs: cannot make brax:{name}: {error}.") from None
        # Jitted so that the physics is traced once, however often it is used.
        self._reset, self._step = jax.jit(env.reset), jax.jit(_in_fluid(env.step) if env.sys.enable_fluid else env.step)
        self._model = env.sys.mj_model
        self.max_steps = max_steps or 1000
        self.obs_dim = self.obs_spec.size
        self.actions = Box(np.full(env.action_size, -1, np.float32), np.full(env.action_size, 1, np.float32))

    def start(self, key: jax.Array) -> tuple[Tree, jax.Array]:
        state = self._reset(key)
        return state, state.obs

    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Any, ...]:
        state = self._step(simulator, action)
        return state, state.obs, state.reward, state.done, state.metrics

    def sketch(self, simulator: Tree) -> np.ndarray:
        return sketch.posed(self._model, np.asarray(simulator.pipeline_state.q))
