import os
from collections import namedtuple

import jax
import numpy as np
import pytest
from helpers import KEY, pendulum_file, unit_scaling

from evorl_ext import load_dataset
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.population.devices import usable_cores
from evorl_ext.population.layout import Population


@pytest.mark.parametrize("layout", ["vmap", "map"])
@pytest.mark.parametrize(("size", "devices"), [(1, 4), (5, 1), (5, 2), (7, 4)])
def test_results_and_keys_do_not_depend_on_the_layout(layout, size, devices):
    population = Population.create(size, layout, devices)

    def one(key, x, shared):
        return jax.random.uniform(key) + x * shared

    def run(xs, shared):
        return population.members(population.map(one, (population.keys(KEY), population.pad(xs)), (shared,)))

    expected = [one(jax.random.fold_in(KEY, i), i, 10.0) for i in range(size)]
    np.testing.assert_allclose(jax.jit(run)(np.arange(size, dtype="f"), 10.0), expected)


@pytest.mark.parametrize(("layout", "narrow"), [("map", False), ("vmap", False), ("vmap", True)])
@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("rows", [[1], [0, 2, 6], list(range(7))])
def test_an_idle_member_keeps_its_state_and_gives_zeros(layout, narrow, devices, rows):
    population = Population.create(7, layout, devices)
    if narrow:
        population = population.narrowed(np.array(rows))

    def one(state, x, shared):
        return state + x * shared, state - x

    def run(states, xs, active):
        return population.members(population.update(one, population.pad(states), (population.pad(xs),), (10,), active))

    states, xs, active = 100 + np.arange(7), 1 + np.arange(7), np.isin(np.arange(7), rows)
    new_states, results = jax.jit(run)(states, xs, active)
    np.testing.assert_array_equal(new_states, np.where(active, states + 10 * xs, states))
    np.testing.assert_array_equal(results, np.where(active, states - xs, 0))


@pytest.mark.cpu
def test_members_that_run_in_turn_are_updated_in_place():
    population, states = Population.create(16, "map", devices=1), np.zeros((16, 100, 100), np.float32)

    def run(states, active):
        return population.update(lambda state: (state @ state, state.sum()), states, (), (), active)

    program = jax.jit(run, donate_argnums=0).lower(states, np.ones(16, bool)).compile()
    assert program.memory_analysis().temp_size_in_bytes < states.nbytes / 4


@pytest.mark.cpu
def test_the_default_on_a_cpu_is_map_on_every_device_that_helps():
    assert Population.create(8).layout == "map"
    assert [Population.create(size).mesh.size for size in (1, 3, 5, 8)] == [1, 3, 3, 4]


@pytest.mark.cpu
def test_cpu_devices_share_one_copy_of_a_dataset(tmp_path):
    table = OfflineBuffer.of(
        load_dataset(pendulum_file(tmp_path / "d.h5", rows=10_000)), unit_scaling(3), clip_actions=True
    )
    shards = Population.create(4).place(table).rows.addressable_shards
    assert [shard.data.unsafe_buffer_pointer() for shard in shards] == [table.rows.ctypes.data] * 4


@pytest.mark.parametrize(("quota", "cores"), [("250000 100000", 3), ("max 100000", 16)])
def test_usable_cores_respect_a_containers_quota(tmp_path, monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    (tmp_path / "cpu.max").write_text(quota)
    assert usable_cores(tmp_path) == cores


def test_empty_arrays_come_back_where_the_next_round_expects_them():
    population = Population.create(4, devices=2)
    state = namedtuple("State", ["members"])({"empty": np.zeros((4, 0, 3)), "full": np.zeros((4, 3))})
    pinned, wanted = jax.jit(population.pin)(state).members, population.shardings(state).members
    assert [name for name, leaf in pinned.items() if not leaf.sharding.is_equivalent_to(wanted[name], leaf.ndim)] == []
