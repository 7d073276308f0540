"""What an agent is: static settings, traced hyperparameters, and a few pure functions of a state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, TypeVar

import jax

from evorl_ext.agents.declare import check_fields, setting
from evorl_ext.backend import control
from evorl_ext.backend.hardware import on_cpu
from evorl_ext.buffers.batch import Batch
from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import Policy
from evorl_ext.trees import Tree, is_key

Metrics = dict[str, jax.Array]  # scalars; NaN where this update did not compute one
T = TypeVar("T")


@dataclass(frozen=True)
class Needs:
    """What an agent learns from, and the actions that it can take. Its trainer follows from this."""

    experience: Literal["dataset", "replay"]
    actions: tuple[Literal["continuous", "discrete"], ...] = ("continuous",)


@dataclass(frozen=True)
class Agent(ABC):
    """The base of every agent. A subclass is a frozen dataclass whose fields are its settings.

    It declares `needs` and a `Hyperparams` class, and writes `init`, `update` and `act`. Actions are in [-1, 1].
    """

    name: ClassVar[str]  # only a built-in agent needs one
    needs: ClassVar[Needs]
    Hyperparams: ClassVar[Any]
    variants: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # named sets of hyperparameter values

    obs_dim: int
    action_dim: int
    _: KW_ONLY
    differentiable: bool = setting(True, "Whether `grad` and `jacfwd` pass through `update`. False is faster on a CPU.")

    def __post_init__(self) -> None:
        for name in ("obs_dim", "action_dim"):
            if not hasattr(size := getattr(self, name), "__index__") or size < 1:
                raise InputError(f"{name} must be a whole number, 1 or more, not {size!r}.")
        check_fields(self)

    @abstractmethod
    def init(self, key: jax.Array, hyperparams: Any) -> Tree:
        """A fresh state: a pytree of arrays."""

    @abstractmethod
    def update(self, key: jax.Array, state: Tree, batch: Batch, hyperparams: Any) -> tuple[Tree, Metrics]:
        """One step of learning. It returns the new state and a dict of scalars."""

    @abstractmethod
    def act(self, key: jax.Array, state: Tree, obs: jax.Array) -> jax.Array:
        """The action to be scored on, with no exploration. `obs` may have leading axes."""

    def policy(self, state: Tree, scaling: Scaling | None = None) -> Policy:
        """What `load_policy` would return. Without `scaling`, it sees and acts in the agent's own units."""
        leaves, structure = jax.tree.flatten(state)
        keys = tuple(map(is_key, leaves))
        numbers = [jax.random.key_data(leaf) if key else leaf for leaf, key in zip(leaves, keys, strict=True)]
        return Policy(_Acting(self, keys), jax.tree.unflatten(structure, numbers), self._or_unit(scaling))

    def init_carry(self, num_envs: int) -> Tree:
        """What an online agent remembers of each environment. It is not inherited by a copy."""
        return ()

    def explore(
        self, key: jax.Array, state: Tree, carry: Tree, obs: jax.Array, hyperparams: Any
    ) -> tuple[jax.Array, Tree]:
        """An online agent's actions for gathering data, a row per environment, and the next carry."""
        raise InputError(f"{type(self).__name__} has no explore method, which an online agent needs.")

    def observe(
        self, state: Tree, carry: Tree, reward: jax.Array, done: jax.Array, hyperparams: Any
    ) -> tuple[Tree, Tree]:
        """An online agent's state and carry after a step of its environments."""
        return state, carry

    @classmethod
    def in_effect(cls, values: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
        """The algorithm that a member with these hyperparameters runs, if not its own, and the values that it reads."""
        return None, dict(values)

    def checked(self, batch: Batch, hyperparams: Any) -> Batch:
        """The batch with every field filled in, if it and the hyperparameters are for this agent."""
        if not isinstance(hyperparams, self.Hyperparams):
            raise InputError(
                f"hyperparams must be a {self.Hyperparams.__qualname__}, not a {type(hyperparams).__qualname__}."
            )
        return batch.checked(self.obs_dim, self.action_dim)

    def when(self, condition: Any, change: Callable[[T], T], value: T) -> T:
        """`change(value)` if `condition`, else `value`."""
        if not self.differentiable and on_cpu():
            return control.when(condition, change, value)
        return jax.lax.cond(condition, change, lambda same: same, value)

    def _or_unit(self, scaling: Scaling | None) -> Scaling:
        return (
            Scaling.unit(self.obs_dim, self.action_dim)
            if scaling is None
            else scaling.checked(self.obs_dim, self.action_dim)
        )


@dataclass(frozen=True)
class _Acting:
    """An agent's `act` as an actor. Its parameters are the whole state, and its carry is a random key."""

    agent: Agent
    keys: tuple[bool, ...]  # the leaves that are random keys, which are held as their numbers
    batched: ClassVar[bool] = True

    @property
    def obs_dim(self) -> int:
        return self.agent.obs_dim

    def reset(self, params: Tree, key: jax.Array) -> jax.Array:
        return key

    def __call__(self, params: Tree, obs: jax.Array, carry: Tree) -> tuple[jax.Array, Tree]:
        leaves, structure = jax.tree.flatten(params)
        leaves = [jax.random.wrap_key_data(leaf) if key else leaf for leaf, key in zip(leaves, self.keys, strict=True)]
        key, carry = (jax.random.key(0), ()) if isinstance(carry, tuple) else jax.random.split(carry)
        return self.agent.act(key, jax.tree.unflatten(structure, leaves), obs), carry
