"""PBT's own logic, on an agent that the package has never heard of."""

import functools
import itertools

import jax
import numpy as np
import pytest
from helpers import KEY, Dial, Target, flat, unit_scaling
from numpy.testing import assert_allclose, assert_array_equal

from evorl_ext.population.layout import Population
from evorl_ext.search.pbt import PBT
from evorl_ext.search.scheduler import Grid
from evorl_ext.search.space import Choices, Range
from evorl_ext.workflows.decisions import SearchInputs
from evorl_ext.workflows.fitness import EpisodeFitness
from evorl_ext.workflows.group import Group
from evorl_ext.workflows.online import ReplayTrainer
from evorl_ext.workflows.search import Search
from evorl_ext.workflows.trainer import Task

SIZE, ENVS, STEPS = 5, 2, 3
INDEX = np.arange(SIZE)


def make_workflow(layout="map", devices=2, size=SIZE):
    env = Target(max_steps=4)
    trainer = ReplayTrainer(Dial(), STEPS, env, 4, ENVS, updates_per_step=1, random_steps=1, buffer_size=500)
    return Search((Group("main", trainer, EpisodeFitness(env, 2)),), Population.create(size, layout, devices))


@functools.cache
def compiled(**setup):
    workflow = make_workflow(**setup)
    return jax.jit(workflow.init), jax.jit(workflow.step)


def run(rounds, poison=(0,) * SIZE, key=KEY, low=-1.0, warmup=0, space=None, copies=True, **setup):
    init, step = compiled(**setup)
    fixed = {"discount": np.float32(0.9), "poison": np.float32(poison)}
    space = {"aim": Range(np.float32(low), np.float32(1))} | (space or {})
    scheduler = PBT(np.float32(0.2), np.int32(warmup)) if copies else Grid()
    states, history = [init(key, SearchInputs(Task(unit_scaling()), scheduler, fixed, space))], []
    for _ in range(rounds):
        state, metrics = step(states[-1])
        states.append(state)
        history.append(jax.device_get(metrics))
    return states, history


def test_the_search_finds_the_best_setting():
    _, history = run(40, key=jax.random.key(3))
    assert np.median(np.abs(history[0].hyperparams["aim"] - 0.5)) > 0.3
    assert np.median(np.abs(history[-1].hyperparams["aim"] - 0.5)) < 0.1


def test_logged_hyperparameters_are_those_that_earned_the_fitness():
    for metrics in run(4)[1]:
        assert_allclose(metrics.fitness, -4 * (metrics.hyperparams["aim"] - 0.5) ** 2, atol=1e-5)


def test_a_copy_takes_the_agent_and_keeps_its_key_and_environments():
    states, (first, second) = run(2)
    alone_states, (_, alone) = run(2, copies=False)
    copied = first.parent != INDEX
    assert np.flatnonzero(copied).tolist() == [first.fitness.argmin()]
    assert_array_equal(
        states[2].members["main"].agent["tag"][:SIZE], np.asarray(states[1].members["main"].agent["tag"])[first.parent]
    )
    assert_array_equal(second.hyperparams["variant"], first.parent)
    assert_array_equal(second.hyperparams["aim"] != first.hyperparams["aim"][first.parent], copied)
    assert_array_equal(states[2].members["main"].worker.envs.obs, alone_states[2].members["main"].worker.envs.obs)
    assert_array_equal(second.losses["noise"], alone.losses["noise"])
    assert len(set(second.losses["noise"]) | set(first.losses["noise"])) == 2 * SIZE


def test_nobody_is_copied_during_warm_up_or_without_exploit():
    assert [(m.parent != INDEX).any() for m in run(4, warmup=2)[1]] == [False, False, True, True]
    _, history = run(3, copies=False, poison=(0, 1, 0, 0, 0))
    assert all((metrics.parent == INDEX).all() for metrics in history)
    assert_array_equal(history[0].hyperparams["aim"], history[-1].hyperparams["aim"])


@pytest.mark.parametrize("poison", [1, 2], ids=["critic", "actor"])
def test_diverged_members_are_replaced_and_never_reach_the_buffer(poison):
    states, (first, second) = run(2, poison=(poison, 0, poison, poison, 0), warmup=9)
    assert first.diverged.tolist() == np.isnan(first.fitness).tolist() == [True, False, True, True, False]
    assert set(first.parent) <= {1, 4}
    assert not second.diverged.any()
    assert [int(state.buffer.size) for state in states] == np.cumsum([SIZE, 2 * STEPS, SIZE * STEPS]).dot(ENVS).tolist()
    assert np.isfinite(flat((states[2].buffer, states[2].members["main"].agent))).all()


@pytest.mark.parametrize(("layout", "devices"), [("vmap", 1), ("map", 1), ("vmap", 4)])
def test_every_layout_makes_the_same_run_and_the_same_buffer(layout, devices):
    states, history = run(4, layout=layout, devices=devices)
    expected_states, expected = run(4)
    assert_allclose(flat(history), flat(expected), atol=1e-5)
    assert_allclose(flat(states[-1].buffer), flat(expected_states[-1].buffer), atol=1e-5)


def test_a_population_of_one():
    _, history = run(2, size=1)
    assert [metrics.parent.tolist() for metrics in history] == [[0], [0]]
    assert np.isfinite(history[-1].fitness).all()


def test_rounds_seeds_and_ranges_never_recompile(caplog):
    key = jax.random.key(7)
    run(1)
    with jax.log_compiles():
        run(3, key=key, low=0.25, warmup=1, poison=(0, 1, 0, 0, 0))
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x)(1)
        assert "Compiling" in caplog.text


def test_a_searched_variant_is_inherited_or_moves_to_a_neighbour_and_brings_its_settings():
    poison, moves = np.float32([0, 0.1, 0.2, 0.3, 0.4]), []
    _, history = run(40, poison=poison, space={"variant": Choices(np.arange(5, dtype="f"))})
    for before, after in itertools.pairwise(history):
        variant = after.hyperparams["variant"].astype(int)
        assert_array_equal(after.hyperparams["poison"], poison[variant])
        moves += np.abs(variant - before.hyperparams["variant"][before.parent])[before.parent != INDEX].tolist()
    assert set(moves) == {0, 1}
    assert np.mean(moves) < 0.4


def test_the_four_functions_of_a_round_are_the_step():
    workflow = make_workflow()
    train, score, select, copy = map(jax.jit, (workflow.train, workflow.score, workflow.select, workflow.copy))
    (state, *_), history = run(3)
    for expected in history:
        state, losses = train(state)
        state = select(state, score(state).fitness)
        assert_allclose(state.fitness, expected.fitness, atol=1e-6)
        assert_array_equal(state.parent, expected.parent)
        assert_allclose(losses["noise"], expected.losses["noise"])
        state = copy(state)
    chosen = select(train(state)[0], np.float32([1, np.inf, 0, 3, 2]))
    assert chosen.parent.tolist() == [0, 3, 2, 3, 4]


def test_a_member_draws_the_same_numbers_in_another_row():
    (_, state, _), (_, usual) = run(2, copies=False)
    _, moved = compiled()[1](state._replace(seated=state.seated[::-1]))
    assert_array_equal(moved.losses["noise"], usual.losses["noise"])
    assert_array_equal(moved.fitness, usual.fitness)
