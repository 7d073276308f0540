"""How one device runs its rows of a population: one after another, or side by side.

Each way calls `function(state, member)` for the rows that are `active`, which gives the row's new state and a result.
Any other row keeps its state, and its result is zeros.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun

from evorl_ext.trees import Tree, repeat, select, take

LANE = "lane"  # the axis of the rows that run side by side
Update = Callable[[Tree, Tree], tuple[Tree, Tree]]


def in_turn(function: Update, states: Tree, members: Tree, active: jax.Array | None) -> tuple[Tree, Tree]:
    """Where rows may be idle, the states change in place, as a `lax.map` would copy the idle ones in every call."""
    if active is None:
        return jax.lax.map(lambda row: function(*row), (states, members))

    # It is traced once, for the shapes and for the work.
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*take((states, members), 0))
    rows = _active_first(active)

    def work(state: Tree, member: Tree) -> tuple[Tree, Tree]:
        return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(traced)(*jax.tree.leaves((state, member))))

    def turn(number: jax.Array, carry: tuple[Tree, Tree, Tree]) -> tuple[Tree, Tree, Tree]:
        states, results, state = carry
        row, next_row = rows[number], rows[(number + 1) % len(rows)]
        states, results = _with_rows((states, results), row, work(state, take(members, row)))
        # If a turn read its own row, XLA might copy all the states to keep that read apart from the write.
        return states, results, take(states, next_row)

    first = states, repeat(_zeros(shapes[1]), len(rows)), take(states, rows[0])
    states, results, _ = jax.lax.fori_loop(0, active.sum(), turn, first)
    return states, results


def side_by_side(
    function: Update, states: Tree, members: Tree, active: jax.Array | None, lanes: int | None
) -> tuple[Tree, Tree]:
    """An idle row costs as much as an active one, unless it is left out of the `lanes`."""
    if active is None:
        return jax.vmap(function, axis_name=LANE)(states, members)

    def unless_idle(state: Tree, member: Tree, is_active: jax.Array) -> tuple[Tree, Tree]:
        # Under `vmap`, a `cond` would copy what the members share, for each of them.
        new_state, result = function(state, member)
        return select(is_active, (new_state, result), (state, _zeros(result)))

    run = jax.vmap(unless_idle, axis_name=LANE)
    if lanes is None:
        return run(states, members, active)
    rows = _active_first(active)[:lanes]
    new_states, results = run(*take((states, members, active), rows))
    return _with_rows((states, repeat(_zeros(take(results, 0)), len(active))), rows, (new_states, results))


def _active_first(active: jax.Array) -> jax.Array:
    return jnp.argsort(~active, stable=True)


def _with_rows(tree: Tree, rows: jax.Array, new: Tree) -> Tree:
    return jax.tree.map(lambda whole, part: whole.at[rows].set(part), tree, new)


def _zeros(tree: Tree) -> Tree:
    return jax.tree.map(jnp.zeros_like, tree)
