"""What a scheduler is, and the two that rank nobody: a grid, and a replay."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.errors import InputError
from evorl_ext.search.space import Mutation, Space, Values, sample
from evorl_ext.trees import Tree, select, take


class Scores(NamedTuple):
    """What a scheduler is told after a round. Each array has an entry per member, in the order of their numbers.

    Attributes:
        round: The rounds done, this one included. It is a scalar.
        fitness: Higher is better. It is NaN for a member that diverged, or that did not train.
        trained: Whether each member trained in this round.
        hyperparams: The values that they trained with, by name, as float32.
        space: The searched names. Each has a `sample(key)`.
        mutation: `mutation(key, values, space)` moves one member's searched values, as the config says.
        costs: With limits, each member's mean cost of an episode, as (member, limit). `fitness` is then lowered for
            those outside the limits, to below that of all who are within them.
    """

    round: jax.Array
    fitness: jax.Array
    trained: jax.Array
    hyperparams: Values
    space: Space
    mutation: Mutation
    costs: Any = None


class Decision(NamedTuple):
    """What happens before the next round. Each field is None, or has an entry per member. A run keeps to one of those.

    Attributes:
        parent: The member whose agent and hyperparameters each takes over; itself, to go on as it is.
        stays: False for a member that is cut, which never trains again.
        trains: False for a member that rests in the next round.
        restarts: True for a member that starts again with new weights. If it has another as its parent, an agent such
            as SAC keeps a little of that one's.
    """

    parent: Any = None
    stays: Any = None
    trains: Any = None
    restarts: Any = None


class Scheduler:
    """Decides, from the scores so far, who goes on, who copies whom, who starts again, and with what values.

    A subclass writes `decide`, and `init` if it remembers anything. All methods are pure, and run under `jit`.
    As it is, it leaves every member alone, which is a grid or a random search.

    Examples:
        >>> import jax.numpy as jnp, evorl_ext
        >>> class FollowTheLeader(evorl_ext.Scheduler):
        ...     def decide(self, key, state, scores):
        ...         leader = jnp.nanargmax(scores.fitness)
        ...         return state, evorl_ext.Decision(parent=jnp.full(len(scores.fitness), leader))
        >>> scores = evorl_ext.Scores(1, jnp.array([1.0, 3.0, 2.0]), jnp.ones(3, bool), {}, {}, None)
        >>> FollowTheLeader().decide(None, (), scores)[1].parent.tolist()
        [1, 1, 1]
    """

    def init(self, key: jax.Array, size: int, space: Space) -> Tree:
        """Make what it remembers between rounds.

        Args:
            key: A random key.
            size: The number of members.
            space: The searched hyperparameters.

        Returns:
            A pytree of arrays, which checkpoints hold.
        """
        return ()

    def first_to_train(self, size: int) -> jax.Array:
        """Say who trains in the first round. It is asked only if `decide` gives `trains`.

        Args:
            size: The number of members.

        Returns:
            A flag for each member.
        """
        return jnp.ones(size, bool)

    def decide(self, key: jax.Array, state: Tree, scores: Scores) -> tuple[Tree, Decision]:
        """Say who goes on, and as whom.

        Args:
            key: A random key, new in each round.
            state: From `init`, or from the last call.
            scores: Of the round that has just ended.

        Returns:
            The next state, with the same shapes and types, and the decision.
        """
        return state, Decision()

    def propose(self, key: jax.Array, state: Tree, scores: Scores, decision: Decision) -> tuple[Tree, Values]:
        """Say with what values. By default a copy mutates its parent's, and one that starts again draws new ones.

        Args:
            key: A random key, new in each round.
            state: From `decide`.
            scores: Of the last round.
            decision: From `decide`.

        Returns:
            The next state, and each searched name's value for every member. A name that is left out is inherited,
            and a value outside its range is moved to the nearest within it.
        """
        members = jnp.arange(len(scores.fitness))
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, members)
        values = {name: scores.hyperparams[name] for name in scores.space}
        if decision.parent is not None:
            values = take(values, decision.parent)
            mutated = jax.vmap(scores.mutation, (0, 0, None))(keys, values, scores.space)
            values = select(decision.parent != members, mutated, values)
        if decision.restarts is not None:
            values = select(decision.restarts, jax.vmap(sample, (0, None))(keys, scores.space), values)
        return state, values


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grid(Scheduler):
    """Every member keeps its own weights and values."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Replay(Scheduler):
    """Every member takes each round's values from a schedule. All else is left to `inner`."""

    schedule: dict[str, ArrayLike]  # a value per round; the last one holds
    inner: Scheduler

    def init(self, key: jax.Array, size: int, space: Space) -> Tree:
        return self.inner.init(key, size, space)

    def first_to_train(self, size: int) -> jax.Array:
        return self.inner.first_to_train(size)

    def decide(self, key: jax.Array, state: Tree, scores: Scores) -> tuple[Tree, Decision]:
        return self.inner.decide(key, state, scores)

    def propose(self, key: jax.Array, state: Tree, scores: Scores, decision: Decision) -> tuple[Tree, Values]:
        state, values = self.inner.propose(key, state, scores, decision)
        now = {name: jnp.asarray(rounds).at[scores.round].get(mode="clip") for name, rounds in self.schedule.items()}
        return state, values | {name: jnp.full(len(scores.fitness), value) for name, value in now.items()}


@jax.tree_util.register_static
class Compiled(Scheduler):
    """A user's scheduler as a pytree. Its fields are compiled in, so they can be anything."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def init(self, key: jax.Array, size: int, space: Space) -> Tree:
        return self._scheduler.init(key, size, space)

    def first_to_train(self, size: int) -> jax.Array:
        first = jnp.asarray(self._scheduler.first_to_train(size), bool)
        if first.shape != (size,):
            raise InputError(f"pbt.scheduler: first_to_train gives shape {first.shape}, and needs a flag per member.")
        return first

    def decide(self, key: jax.Array, state: Tree, scores: Scores) -> tuple[Tree, Decision]:
        return self._scheduler.decide(key, state, scores)

    def propose(self, key: jax.Array, state: Tree, scores: Scores, decision: Decision) -> tuple[Tree, Values]:
        state, values = self._scheduler.propose(key, state, scores, decision)
        for name, value in values.items():
            if name not in scores.space or jnp.shape(value) != scores.fitness.shape:
                raise InputError(
                    f"pbt.scheduler: it proposes {name}, which must be in pbt.space, with a value per member."
                )
        return state, {name: scores.space[name].clip(jnp.asarray(value, jnp.float32)) for name, value in values.items()}
