"""What an agent is: static settings, traced hyperparameters, and a few pure functions of a state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, Self, TypeVar

import jax
import numpy as np
from pydantic import PositiveInt

from evorl_ext.agents.declare import check_fields, setting
from evorl_ext.backend import control
from evorl_ext.buffers.batch import Batch
from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import Policy, for_task
from evorl_ext.spaces import ObsSpec, action_dim, mixed_choices
from evorl_ext.trees import Tree, is_key

Metrics = dict[str, jax.Array]  # scalars; NaN where this update did not compute one
T = TypeVar("T")
ANY_ACTIONS = ("continuous", "discrete", "multi-discrete")
OF_THE_TASK = ("choices", "mixed_choices", "obs_spec")  # fields that no config sets


@dataclass(frozen=True)
class Needs:
    """What an agent learns from, and the actions that it can take. Its trainer follows from this.

    Attributes:
        experience: `dataset` for batches of a log, `replay` for batches of its own steps, or `rollout` for its
            latest steps in order.
        actions: Any of `continuous`, `discrete` and `multi-discrete`.
    """

    experience: Literal["dataset", "replay", "rollout"]
    actions: tuple[str, ...] = ("continuous",)

    def require(self, who: str, kind: str) -> None:
        """Raise `InputError`, with the agents that fit, unless it takes actions of that kind."""
        if kind in self.actions:
            return
        offline = self.experience == "dataset"
        alike = {name: needs for name, needs in _NAMED.items() if (needs.experience == "dataset") == offline}
        fit = [name for name, needs in alike.items() if kind in needs.actions]
        raise InputError(
            f"The task has {kind} actions, and {who} needs {' or '.join(self.actions)} ones. "
            f"Use {' or '.join(f'agent.name={name}' for name in fit)}."
        )


_NAMED: dict[str, Needs] = {}  # of the built-in agents


@dataclass(frozen=True)
class Agent(ABC):
    """The base of every agent. A subclass is a frozen dataclass whose fields are its settings.

    It declares `needs` and a `Hyperparams` class, and writes `init`, `update` and `act`.
    Continuous actions are in [-1, 1], and discrete ones count from 0.

    Attributes:
        obs_dim: The numbers in an observation.
        action_dim: The numbers in an action. A single discrete choice is one.
        differentiable: Whether `grad` and `jacfwd` pass through `update`. False is faster on a CPU.
        choices: The options of each discrete action; empty where actions are continuous.
        mixed_choices: The options of the last entries of a continuous action, which are rounded to choices.
        obs_spec: The observation's parts; None is a plain vector.
        needs: What the class learns from, and the actions that it can take.
        Hyperparams: The class of its hyperparameters, which are traced and so can be searched.
        variants: Named sets of hyperparameter values.
    """

    name: ClassVar[str]  # only a built-in agent needs one
    needs: ClassVar[Needs]
    Hyperparams: ClassVar[Any]
    variants: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    obs_dim: int
    action_dim: int
    _: KW_ONLY
    differentiable: bool = setting(True, "Whether `grad` and `jacfwd` pass through `update`. False is faster on a CPU.")
    choices: tuple[PositiveInt, ...] = setting((), "The options of each discrete action; none where it is continuous.")
    mixed_choices: tuple[PositiveInt, ...] = setting((), "The options of a continuous action's last entries.")
    obs_spec: ObsSpec | None = setting(None, "The observation's parts; None is a plain vector.")

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and cls.__module__.startswith(str(__package__)):
            _NAMED[cls.name] = cls.needs

    @classmethod
    def of(cls, task: Any, **settings: Any) -> Self:
        """Make the agent for a task.

        Args:
            task: An environment or a dataset, which gives the sizes, choices, images and any mask.
            **settings: The agent's other fields.

        Returns:
            The agent.
        """
        spaces = {
            "choices": task.actions.counts,
            "mixed_choices": mixed_choices(task.actions),
            "obs_spec": task.obs_spec,
        }
        if hasattr(cls, "action_mask"):
            settings.setdefault("action_mask", getattr(task, "mask_name", None))
        return cls(task.obs_dim, action_dim(task.actions), **spaces, **settings)

    def __post_init__(self) -> None:
        for name in ("obs_dim", "action_dim"):
            if not hasattr(size := getattr(self, name), "__index__") or size < 1:
                raise InputError(f"{name} must be a whole number, 1 or more, not {size!r}.")
        check_fields(self)
        if self.choices and len(self.choices) != self.action_dim:
            raise InputError(f"choices needs an entry for each of the {self.action_dim} action(s), not {self.choices}.")
        if self.mixed_choices and (self.choices or len(self.mixed_choices) >= self.action_dim):
            raise InputError("mixed_choices follow at least one amount. With none, give them as choices.")
        if self.choices:
            kind = "discrete" if len(self.choices) == 1 else "multi-discrete"
            self.needs.require(getattr(self, "name", type(self).__name__), kind)

    @property
    def seen(self) -> ObsSpec:
        """The observation's parts, as this agent takes them."""
        return self.obs_spec or ObsSpec.vector(self.obs_dim)

    @property
    def pixels(self) -> int:
        """The entries at the end of an observation that a buffer can keep as bytes."""
        return self.seen.pixels

    @property
    def measured(self) -> np.ndarray:
        """Which entries of an observation may be standardised."""
        return self.seen.measured()

    @classmethod
    def updates_per_rollout(cls, settings: Mapping[str, Any], steps: int, num_envs: int) -> int:
        """The gradient steps that an agent which needs rollouts takes on one. Budgets count these."""
        return 1

    def check_search(self, possible: Mapping[str, Any]) -> None:  # noqa: B027
        """Raise `InputError` if a hyperparameter can take a value that does not fit these settings."""

    @abstractmethod
    def init(self, key: jax.Array, hyperparams: Any) -> Tree:
        """Start learning afresh.

        Args:
            key: A random key.
            hyperparams: An instance of the agent's `Hyperparams`.

        Returns:
            The state, a pytree of arrays.
        """

    @abstractmethod
    def update(self, key: jax.Array, state: Tree, batch: Batch, hyperparams: Any) -> tuple[Tree, Metrics]:
        """Take one step of learning.

        Args:
            key: A random key.
            state: From `init`, or from the last update.
            batch: A `Batch`, or a `Rollout` for an agent that needs one.
            hyperparams: An instance of the agent's `Hyperparams`.

        Returns:
            The new state, and a dict of scalars such as losses. One that this update did not compute is NaN.
        """

    @abstractmethod
    def act(self, key: jax.Array, state: Tree, obs: jax.Array) -> jax.Array:
        """Act as when being scored, with no exploration.

        Args:
            key: A random key.
            state: The agent's state.
            obs: An observation in the agent's units. It may have leading axes.

        Returns:
            The action, with the same leading axes.
        """

    def policy(self, state: Tree, scaling: Scaling | None = None) -> Policy:
        """Take the policy out of a state.

        Args:
            state: The agent's state.
            scaling: The task's units. Without it, the policy sees and acts in the agent's own.

        Returns:
            A `Policy`, as `load_policy` would return.
        """
        leaves, structure = jax.tree.flatten(state)
        numbers = [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in leaves]
        actor = _Acting(self, tuple(map(is_key, leaves)))
        return self._policy(actor, jax.tree.unflatten(structure, numbers), scaling)

    def with_policy(self, state: Tree, params: Tree, scaling: Scaling) -> Tree:
        """The state, made to act as a policy with those `params` does. It reads `scaling` only if it `standardizes`."""
        return jax.tree.map(lambda old, new: jax.random.wrap_key_data(new) if is_key(old) else new, state, params)

    def shrunk(self, state: Tree, fresh: Tree, hyperparams: Any) -> Tree:
        """Start again after a stall, with some of what was learned. By default nothing is kept.

        Args:
            state: That of the member which has stalled.
            fresh: From `init`.
            hyperparams: Those that it goes on with.

        Returns:
            The state to go on from.
        """
        return fresh

    @property
    def standardizes(self) -> bool:
        """Whether its state holds statistics of the observations."""
        return False

    def init_carry(self, num_envs: int) -> Tree:
        """Start what an online agent remembers of each environment. A copy does not inherit it.

        Args:
            num_envs: The environments that it acts in side by side.

        Returns:
            The first carry, for `explore` and `observe`.
        """
        return ()

    def explore(
        self, key: jax.Array, state: Tree, carry: Tree, obs: jax.Array, hyperparams: Any
    ) -> tuple[jax.Array, Tree]:
        """Act to gather data. Only an online agent needs this.

        Args:
            key: A random key.
            state: The agent's state.
            carry: From `init_carry`, or from the last `observe`.
            obs: A row per environment, in the agent's units.
            hyperparams: An instance of the agent's `Hyperparams`.

        Returns:
            The actions, a row per environment, and the next carry.
        """
        raise InputError(f"{type(self).__name__} has no explore method, which an online agent needs.")

    def observe(
        self, state: Tree, carry: Tree, reward: jax.Array, done: jax.Array, hyperparams: Any
    ) -> tuple[Tree, Tree]:
        """Take note of a step of an online agent's environments.

        Args:
            state: The agent's state.
            carry: From `explore`.
            reward: The step's reward in each environment.
            done: Whether each episode ended, by termination or at its time limit.
            hyperparams: An instance of the agent's `Hyperparams`.

        Returns:
            The state and the carry after the step.
        """
        return state, carry

    @classmethod
    def in_effect(cls, values: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
        """The algorithm that a member with these hyperparameters runs, if not its own, and the values that it reads."""
        return None, dict(values)

    def checked(self, batch: Any, hyperparams: Any) -> Any:
        """The batch with every field filled in, if it and the hyperparameters are for this agent."""
        if not isinstance(hyperparams, self.Hyperparams):
            raise InputError(
                f"hyperparams must be a {self.Hyperparams.__qualname__}, not a {type(hyperparams).__qualname__}."
            )
        return batch.checked(self.obs_dim, self.action_dim)

    def when(self, condition: Any, change: Callable[[T], T], value: T) -> T:
        """Branch on a traced condition, as for an actor that steps on every second update.

        Args:
            condition: A scalar boolean.
            change: A function that keeps the structure, shapes and types of `value`.
            value: Any pytree.

        Returns:
            `change(value)` if `condition`, else `value`.
        """
        if not self.differentiable:
            return control.when(condition, change, value)
        return jax.lax.cond(condition, change, lambda same: same, value)

    def _policy(self, actor: Any, params: Tree, scaling: Scaling | None) -> Policy:
        return for_task(Policy(actor, params, self._or_unit(scaling)), self.obs_spec or self.seen, shape=None)

    def _or_unit(self, scaling: Scaling | None) -> Scaling:
        if scaling is not None:
            return scaling.checked(self.obs_dim, self.action_dim)
        unit = Scaling.unit(self.obs_dim, self.action_dim)
        if not self.choices:
            return unit
        counts = np.array(self.choices, np.float32)
        return unit._replace(action_low=np.zeros_like(counts), action_high=counts - 1)


@dataclass(frozen=True)
class _Acting:
    """An agent's `act` as an actor. Its parameters are the whole state, and its carry is a random key."""

    agent: Agent
    keys: tuple[bool, ...]  # the leaves that are random keys, which are held as their numbers
    batched: ClassVar[bool] = True

    @property
    def obs_dim(self) -> int:
        return self.agent.obs_dim

    @property
    def choices(self) -> tuple[int, ...]:
        return self.agent.choices

    def reset(self, params: Tree, key: jax.Array) -> jax.Array:
        return key

    def __call__(self, params: Tree, obs: jax.Array, carry: Tree) -> tuple[jax.Array, Tree]:
        leaves, structure = jax.tree.flatten(params)
        leaves = [jax.random.wrap_key_data(leaf) if key else leaf for leaf, key in zip(leaves, self.keys, strict=True)]
        key, carry = (jax.random.key(0), ()) if isinstance(carry, tuple) else jax.random.split(carry)
        return self.agent.act(key, jax.tree.unflatten(structure, leaves), obs), carry
