"""How members are spread over devices."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from evorl_ext.errors import InputError
from evorl_ext.population import moves, on_device
from evorl_ext.population.sharding import shard_map
from evorl_ext.trees import Tree, is_key, take

AXIS = "population"
T = TypeVar("T")
State = TypeVar("State")


class Spread(NamedTuple):
    """Arrays whose rows are dealt to the devices in order, as the members' are."""

    parts: Tree


@dataclass(frozen=True)
class Population:
    """Per-member arrays have `slots` rows: the members, then padding that fills the last device."""

    size: int
    layout: Literal["vmap", "map"]
    mesh: Mesh
    lanes: int | None = None  # under `vmap`, the most members of a device that are active; None is all

    @classmethod
    def create(
        cls, size: int, layout: Literal["auto", "vmap", "map"] = "auto", devices: int | None = None, small: bool = False
    ) -> "Population":
        """`small` says that a member works on single vectors, too little to fill a core alone."""
        available = jax.devices()
        if devices is not None and devices > len(available):
            raise InputError(
                f"population.devices is {devices}, but JAX has {len(available)} {available[0].platform} "
                "device(s). Lower it, or set it to null."
            )
        if (processes := jax.process_count()) > 1:
            if devices is not None and devices % processes:
                raise InputError(f"population.devices ({devices}) must be a multiple of the {processes} processes.")
            share = devices and devices // processes  # every process must take part, even with only padding
            used = [device for p in range(processes) for device in jax.local_devices(p)[:share]]
        else:
            each = math.ceil(size / (devices or len(available)))
            used = available[: math.ceil(size / each)]  # a device with only padding is no help
        if layout == "auto":
            # A CPU's batched matrix products are slower than the same products in turn.
            layout = "map" if used[0].platform == "cpu" and not small else "vmap"
        return cls(size, layout, Mesh(np.array(used), (AXIS,)))

    @property
    def slots(self) -> int:
        return math.ceil(self.size / self.mesh.size) * self.mesh.size

    @property
    def numbers(self) -> np.ndarray:
        """Each slot's member; padding is -1."""
        return np.where(np.arange(self.slots) < self.size, np.arange(self.slots), -1)

    @property
    def everywhere(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def keys(self, key: jax.Array, identity: jax.Array | None = None) -> jax.Array:
        """A key per slot, from its member's identity and nothing about the layout. By default that is its row."""
        identity = jnp.arange(self.slots) if identity is None else self.pad(identity)
        return jax.vmap(lambda member: jax.random.fold_in(key, member))(identity)

    def map(
        self,
        function: Callable[..., T],
        members: tuple[Tree, ...],
        shared: tuple[Tree, ...] = (),
        active: jax.Array | None = None,
    ) -> T:
        """`function(*member, *shared)` for each slot, and zeros for one that is not `active`.

        All read the same `shared`, or their device's part.
        """
        return self.update(lambda _, *given: (None, function(*given)), None, members, shared, active)[1]

    def update(
        self,
        function: Callable[..., tuple[State, T]],
        states: State,
        members: tuple[Tree, ...],
        shared: tuple[Tree, ...] = (),
        active: jax.Array | None = None,
    ) -> tuple[State, T]:
        """Like `map`, but `function(state, *member, *shared)` gives a new state too. An idle slot keeps its own."""
        flags = None if active is None else jnp.pad(active, (0, self.slots - self.size))

        def of_device(states: State, members: tuple[Tree, ...], flags: jax.Array | None, shared: Tree) -> Tree:
            def of_row(state: State, member: tuple[Tree, ...]) -> tuple[State, T]:
                return function(state, *member, *shared)

            if self.layout == "map":
                return on_device.in_turn(of_row, states, members, flags)
            return on_device.side_by_side(of_row, states, members, flags, self.lanes)

        by_row = PartitionSpec(AXIS)
        of_shared = tuple(by_row if isinstance(part, Spread) else PartitionSpec() for part in shared)
        run = shard_map(of_device, self.mesh, (by_row, by_row, by_row, of_shared), by_row)
        return run(states, members, flags, shared)

    def narrowed(self, rows: np.ndarray) -> "Population":
        """With just enough `lanes` for those active `rows`."""
        needed = np.bincount(rows // (self.slots // self.mesh.size)).max()
        enough = [lanes for lanes in self.lane_counts if lanes >= needed]
        return replace(self, lanes=min(enough)) if self.layout == "vmap" and enough else self

    @property
    def lane_counts(self) -> list[int]:
        """Below all of a device's rows: 1, 2, 3, 4, 6, 8, 12, ... So few programs are compiled, and few lanes idle."""
        each = self.slots // self.mesh.size
        counts = {factor * 2**power for power in range(each.bit_length()) for factor in (1, 3)}
        return sorted(count for count in counts if count < each)

    def on_each_device(self, function: Callable[..., T], *spread: Tree) -> T:
        """`function` of each device's own rows."""
        rows = PartitionSpec(AXIS)
        return shard_map(function, self.mesh, rows, rows)(*spread)

    def take(self, tree: T, source: jax.Array, many: bool = False) -> T:
        """Each slot's `source` row, or for a scalar that row on every device. `many` says that half or more move."""
        if self.mesh.size == 1 or not jax.tree.leaves(tree):
            return take(tree, source)
        if source.ndim:
            move, where = partial(moves.gather, axis=AXIS, many=many), PartitionSpec(AXIS)
        else:
            move, where = partial(moves.broadcast, axis=AXIS), PartitionSpec()
        given = PartitionSpec(AXIS), PartitionSpec()
        return shard_map(move, self.mesh, given, where)(tree, source)

    def seats(self) -> np.ndarray:
        """Rows in the order that members fill them: 0, 4, 2, 6, ... So any number is spread over the devices."""
        bits = (self.size - 1).bit_length()
        reversed_bits = (int(f"{turn:0{bits}b}"[::-1], 2) for turn in range(2**bits))
        return np.array(list(dict.fromkeys(self.size * place >> bits for place in reversed_bits)), np.int32)

    def busiest(self, count: int) -> int:
        """The most members that a device has, when `count` are left in their seats."""
        return int(np.bincount(self.seats()[:count] // (self.slots // self.mesh.size)).max())

    def any(self, flag: jax.Array) -> jax.Array:
        """Inside `map`: whether `flag` holds for a member that runs in step with this one.

        A loop on this has one condition for them all, so what they share is computed once.
        """
        return jax.lax.pmax(flag.astype(jnp.int32), on_device.LANE) > 0 if self.layout == "vmap" else flag

    def pad(self, tree: T) -> T:
        """From `size` rows to `slots`; padding repeats the last member."""
        if self.slots == self.size:
            return tree
        return take(tree, jnp.minimum(jnp.arange(self.slots), self.size - 1))

    def members(self, tree: T) -> T:
        """From `slots` rows to `size`, with all of them on every device."""
        return jax.tree.map(lambda leaf: leaf[: self.size], self.replicate(tree))

    def shard(self, tree: T) -> T:
        """Inside a compiled function: keep each slot on its own device."""
        return jax.lax.with_sharding_constraint(tree, self._by_row(tree))

    def _by_row(self, tree: Tree) -> Tree:
        # XLA returns an empty array, as MJX's states hold, on every device whatever is asked.
        sharded = NamedSharding(self.mesh, PartitionSpec(AXIS))
        return jax.tree.map(lambda leaf: self.everywhere if 0 in np.shape(leaf) else sharded, tree)

    def by_columns(self, table: jax.Array) -> jax.Array:
        """Inside a compiled function: deal a table's columns to the devices, if they are of several processes."""
        if not self.mesh.is_multi_process:
            return table
        return jax.lax.with_sharding_constraint(table, NamedSharding(self.mesh, PartitionSpec(None, AXIS)))

    def replicate(self, tree: T) -> T:
        """Inside a compiled function: keep the whole of `tree` on every device."""
        return jax.lax.with_sharding_constraint(tree, self.everywhere)

    def shardings(self, state: Tree) -> Tree:
        """Where each leaf of a workflow's state lives: `members` and a `Spread` are sharded, and the rest is not."""
        return jax.tree.map(lambda _: self.everywhere, state)._replace(**self._by_row(sharded_parts(state)))

    def pin(self, state: T) -> T:
        """Inside a compiled function: hold `state` to `shardings`, so that no round recompiles."""
        return jax.lax.with_sharding_constraint(state, self.shardings(state))

    def place(self, tree: T) -> T:
        """Put host arrays on every device. CPU devices share an aligned array's memory."""
        if not self.mesh.is_multi_process:
            return jax.device_put(tree, self.everywhere)
        # `device_put` would send the whole dataset to every process, to compare it.
        return jax.tree.map(
            lambda leaf: jax.make_array_from_process_local_data(self.everywhere, np.asarray(leaf), np.shape(leaf)), tree
        )

    def fetch(self, tree: T) -> T:
        """Whole host copies that outlive a step, with keys as their numbers. Every process must call it."""

        def whole(leaf: Tree) -> np.ndarray:
            leaf = jax.random.key_data(leaf) if is_key(leaf) else leaf
            if isinstance(leaf, jax.Array) and not (leaf.is_fully_addressable or leaf.is_fully_replicated):
                return multihost_utils.process_allgather(leaf, tiled=True)
            return np.array(leaf)

        return jax.tree.map(whole, tree)

    def own_rows(self, count: int) -> range:
        """Those of a sharded array's rows that this process holds."""
        each = count // jax.process_count()
        return range(each * jax.process_index(), each * (jax.process_index() + 1))

    def fetch_own(self, tree: T) -> T:
        """Like `fetch`, but only this process's rows of sharded arrays. Nothing is sent."""

        def local(leaf: jax.Array) -> np.ndarray:
            leaf = jax.random.key_data(leaf) if is_key(leaf) else leaf
            if leaf.is_fully_replicated:
                return np.asarray(leaf)[self.own_rows(len(leaf))]
            parts = sorted(leaf.addressable_shards, key=lambda part: part.index[0].start)
            return np.concatenate([part.data for part in parts])

        return jax.tree.map(local, tree)


def sharded_parts(state: Tree) -> dict[str, Tree]:
    return {name: part for name, part in state._asdict().items() if name == "members" or isinstance(part, Spread)}
