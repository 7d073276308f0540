"""The policy: what is scored, saved and exported."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext import words
from evorl_ext.action_parts import flattened, nested
from evorl_ext.errors import InputError
from evorl_ext.labels import Labels
from evorl_ext.networks.history import Past, Recent
from evorl_ext.networks.mixed import MixedActions
from evorl_ext.networks.network import Network
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.spaces import ActionPart, ObsSpec, entry, is_integer
from evorl_ext.trees import Tree

NEEDS_A_CARRY = "This policy has a memory. Start with carry = policy.reset(key), and pass each carry on."


class Actor(Protocol):
    """The part of a policy that is code: it maps standardised observations to actions in [-1, 1], or to a choice."""

    batched: ClassVar[bool]  # whether it takes observations with leading axes

    @property
    def obs_dim(self) -> int: ...

    def reset(self, params: Tree, key: jax.Array, /) -> Tree: ...

    def __call__(self, params: Tree, obs: jax.Array, carry: Tree, /) -> tuple[jax.Array, Tree]: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)  # hashed by identity, so that `jax.jit(policy)` works
class Policy:
    """Takes an observation as the environment gives it, and gives an action in the environment's units.

    `carry = policy.reset(key)` starts an episode, and `action, carry = policy(obs, carry)` acts.
    It is a pytree, and works under `jit`, `vmap` and `grad`. Get one from `load_policy` or `Agent.policy`.

    Attributes:
        params: The actor's weights.
        scaling: The maps between the environment's units and the actor's.
        labels: The names of the columns, if it was learned from a table. It then also takes a dict or a
            DataFrame by those names.
    """

    actor: Actor = field(metadata={"static": True})
    params: Tree = field(repr=False)
    scaling: Scaling
    obs_keys: tuple[str, ...] | None = field(default=None, metadata={"static": True})  # of a dict observation
    obs_spec: ObsSpec | None = field(default=None, metadata={"static": True})  # None for a plain vector
    action_shape: tuple[int, ...] | None = field(default=None, metadata={"static": True})  # None leaves the actor's
    labels: Labels | None = field(default=None, metadata={"static": True})
    history: Past | Recent | None = field(default=None, metadata={"static": True})
    action_dtype: str | None = field(default=None, metadata={"static": True})  # of amounts; None is float32
    action_parts: tuple[ActionPart, ...] = field(default=(), metadata={"static": True})  # of a dict or a tuple

    @property
    def obs_dim(self) -> int:
        """The numbers in an observation."""
        return self.history.readings(self.actor.obs_dim) if self.history else self.actor.obs_dim

    @property
    def actor_spec(self) -> ObsSpec | None:
        """Of what its actor sees; None for a plain vector."""
        if self.obs_spec and isinstance(self.history, Recent):
            return self.obs_spec.with_past(self.history.size)
        return self.obs_spec

    @property
    def unread(self) -> tuple[str, ...]:
        """The parts of an observation that only its critic read. They may be left out."""
        trunk = self.actor.network.trunk if isinstance(self.actor, FeedForward) else None
        return trunk.unread if trunk else ()

    def reset(self, key: jax.Array) -> Tree:
        """Start an episode.

        Args:
            key: A random key, for a policy that samples its actions.

        Returns:
            The first carry.
        """
        carry = self.actor.reset(self.params, key)
        return (jnp.zeros(1 + self.actor.obs_dim - self.obs_dim, jnp.float32), carry) if self.history else carry

    def __call__(self, obs: Any, carry: Tree = ()) -> tuple[Any, Tree]:
        """Act on an observation.

        Args:
            obs: As the environment gives it. A policy with no memory also takes a batch.
            carry: From `reset`, or from the last call. A policy with no memory needs none.

        Returns:
            The action, as the environment takes it, and the next carry.

        Raises:
            InputError: If the observation has the wrong form, is not finite, or allows no action.
        """
        obs = self._numbers(obs)
        softmaxes: Any = getattr(self.actor, "softmaxes", None)
        has_mask = softmaxes is not None and softmaxes.mask_at is not None
        if has_mask and not isinstance(obs, jax.core.Tracer) and softmaxes.stuck(np.asarray(self._checked(obs))).any():
            raise InputError("The observation's mask allows no action. A policy needs a legal one.")
        return self._act(obs, carry)

    def to_env(self, action: jax.Array) -> jax.Array:
        """An action of its actor, in the environment's units and type."""
        action = self.scaling.to_env(action)
        if self.action_dtype is None:
            return action
        return (jnp.round(action) if is_integer(self.action_dtype) else action).astype(self.action_dtype)

    def _numbers(self, obs: Any) -> Any:
        """What can be traced. Values that are known must be finite."""
        spec, keys = self.obs_spec, self.obs_keys
        is_tuple = spec is not None and any(name.partition("/")[0] == "0" for name in spec.names)
        if isinstance(obs, tuple) and obs and isinstance(obs[-1], Mapping) and not is_tuple:
            raise InputError("This is all that Gymnasium's reset or step returned. Give only its first part, obs.")
        if self.labels and (self.labels.are_in(obs) or (isinstance(obs, Mapping) and not keys)):
            return _by_name(self.labels, obs)
        if spec is not None and not spec.names and spec.parts[0].is_text:
            obs = words.encoded(obs)
        if spec is not None and not _is_vector(obs, spec):
            read = spec.without(self.unread)
            parts = {}
            for part in read.parts if read.names else ():
                given = entry(obs, part.name, read.names)
                given = words.encoded(given) if part.is_text else given
                parts[part.name] = _finite(given, f"The observation's '{part.name}'")
            whole = parts or _finite(obs, "The observation")
            return spec.padded(read.flatten(whole, _numpy_for(whole)), self.unread, _numpy_for(whole))
        if isinstance(obs, Mapping):
            if keys is None:
                raise InputError(f"This policy was trained on plain vectors of size {self.obs_dim}, not on a dict.")
            return {i: _finite(entry(obs, key, keys), f"The observation's '{key}'") for i, key in enumerate(keys)}
        return _finite(obs, "The observation")

    @jax.jit
    def _act(self, obs: Any, carry: Tree) -> tuple[Any, Tree]:
        obs = self._checked(obs)
        if (history := self.history) is None:
            action, carry = self.actor(self.params, self.scaling.to_agent(obs), carry)
            action = self.to_env(action)
        elif isinstance(carry, tuple) and carry:
            stacked = history.stacked(carry[0], obs)
            action, actor_carry = self.actor(self.params, self.scaling.to_agent(stacked), carry[1])
            action = self.to_env(action)
            carry = history.carry(carry[0], obs, self.as_taken(action)), actor_carry
        else:
            raise InputError(NEEDS_A_CARRY)
        if self.action_shape is not None:
            action = action.reshape(*obs.shape[:-1], *self.action_shape)
        return nested(self.action_parts, action, jnp), carry

    def as_taken(self, action: jax.Array) -> jax.Array:
        """One action's vector, with its whole numbers rounded."""
        return flattened(self.action_parts, nested(self.action_parts, action.ravel(), jnp), jnp)

    def _checked(self, obs: Any) -> jax.Array:
        """The observation as float32. A wrong size would otherwise broadcast silently."""
        size = self.obs_dim
        if isinstance(obs, Mapping):
            obs = jnp.concatenate([jnp.ravel(jnp.asarray(obs[index])) for index in sorted(obs)])
        obs = jnp.asarray(obs, jnp.float32)
        if self.actor.batched and not self.history:
            if obs.shape[-1:] != (size,):
                names = self.obs_spec.without(self.unread).names if self.obs_spec else ()
                parts = f" Give it their parts by name: {', '.join(names)}." if names else ""
                raise InputError(f"This policy takes observations of size {size}, but got shape {obs.shape}.{parts}")
            return obs
        if obs.size != size:
            raise InputError(
                f"This policy takes one observation of size {size}, but got shape {obs.shape}. "
                "Leave out hidden entries, and use jax.vmap for a batch."
            )
        return obs.ravel()


def _numpy_for(arrays: Tree) -> Any:
    """numpy, which compiles nothing, unless one of the arrays is JAX's."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arrays)) else np


def _by_name(labels: Labels, obs: Any) -> Any:
    parts = [
        label.encoded(cells if label.categories else _finite(cells, f"The observation's '{label.name}'"))
        for label, cells in labels.cells(obs).items()
    ]
    if len({part.shape[:-1] for part in parts}) > 1:
        raise InputError("The observation's columns differ in length.")
    return _numpy_for(parts).concatenate(parts, axis=-1)


def _is_vector(obs: Any, spec: ObsSpec) -> bool:
    """Whether it is flattened already, as in an `EnvState`."""
    if spec.names:
        return hasattr(obs, "shape") or (isinstance(obs, list) and all(map(np.isscalar, obs)))
    shape, part_shape = np.shape(obs), spec.parts[0].shape
    has_part_shape = bool(part_shape) and shape[-len(part_shape) :] == part_shape
    return isinstance(obs, Mapping) or (shape[-1:] == (spec.size,) and not has_part_shape)


def _finite(obs: Any, what: str) -> Any:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(obs)):
        return obs
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(obs, np.float32)
    except (TypeError, ValueError):
        values = None
    if values is None or obs is None or isinstance(obs, str):
        raise InputError(f"{what} must be an array, a list or a Series of numbers, not {reprlib.repr(obs)}.")
    if not np.isfinite(values).all():
        at = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0].tolist()
        raise InputError(f"{what} is {np.atleast_1d(values)[tuple(at)]} at {at}. A policy needs finite numbers.")
    return obs if isinstance(obs, jax.Array) else values


@dataclass(frozen=True)
class FeedForward:
    """Acts with a network's first outputs. Its parameters are that network's variables."""

    network: Network
    action_dim: int
    softmaxes: Softmaxes | None = None  # of discrete actions, of which it takes the likeliest
    mixed: MixedActions | None = None
    batched: ClassVar[bool] = True

    @property
    def obs_dim(self) -> int:
        return self.network.inputs[0]

    @property
    def choices(self) -> tuple[int, ...]:
        return self.softmaxes.counts if self.softmaxes else ()

    def reset(self, params: Tree, key: jax.Array) -> Tree:
        return ()

    def __call__(self, params: Tree, obs: jax.Array, carry: Tree) -> tuple[jax.Array, Tree]:
        with jax.default_matmul_precision("highest"):  # so that an accelerator acts as a CPU does
            outputs, carry = self.outputs(params, obs, carry)
        if self.mixed:
            return self.mixed.best(outputs, obs), carry
        return self.softmaxes.best(outputs, obs) if self.softmaxes else self.squash(outputs), carry

    def outputs(self, params: Tree, obs: jax.Array, carry: Tree) -> tuple[jax.Array, Tree]:
        return self.network.apply(params, obs), carry

    def squash(self, outputs: jax.Array) -> jax.Array:
        """A second tanh would keep actions within 0.76 of the bounds."""
        squashed = self.network.tanh_factor is not None and outputs.shape[-1] == self.action_dim
        return outputs if squashed else jnp.tanh(outputs[..., : self.action_dim])


@dataclass(frozen=True)
class Remembering(FeedForward):
    """The same, for a network whose trunk has a memory. That is the carry."""

    batched: ClassVar[bool] = False

    def reset(self, params: Tree, key: jax.Array) -> Tree:
        return self.network.trunk.first_hidden() if self.network.trunk else None

    def outputs(self, params: Tree, obs: jax.Array, carry: Tree) -> tuple[jax.Array, Tree]:
        if not hasattr(carry, "shape"):
            raise InputError(NEEDS_A_CARRY)
        features, carry = self.network.features(params, obs, carry)
        return self.network.body.apply(params, features), carry


def acting(
    network: Network, action_dim: int, softmaxes: Softmaxes | None, mixed: MixedActions | None = None
) -> FeedForward:
    actor = Remembering if network.trunk and network.trunk.memory else FeedForward
    return actor(network, action_dim, softmaxes, mixed)


def for_task(
    policy: Policy,
    spec: ObsSpec,
    shape: tuple[int, ...] | None,
    dtype: str | None = None,
    parts: tuple[ActionPart, ...] = (),
) -> Policy:
    """With a task's own form of observation, and shape, type and parts of action."""
    first = spec.parts[0]
    plain = not spec.names and len(first.shape) == 1 and not (first.options or first.is_text)
    return replace(policy, obs_spec=None if plain else spec, action_shape=shape, action_dtype=dtype, action_parts=parts)


def choices_of(policy: Policy) -> tuple[int, ...]:
    """The options of each of its discrete actions."""
    return getattr(policy.actor, "choices", ())
