"""The real agents in a population."""

import functools

import jax
import numpy as np
import pytest
from helpers import KEY, TINY, TINY_SAC, flat
from numpy.testing import assert_allclose

from evorl_ext import make_workflow
from evorl_ext.trees import take
from evorl_ext.workflows.keys import Stream

RUNS = {
    "rebrac": ("pbt-rebrac-pendulum", "agent.variant=[asm-acbc,dabt-tbc,es]", "data.collect_episodes=5"),
    "iql": ("pbt-iql-pendulum", "agent.variant=[default,ca,sa]", "data.collect_episodes=5"),
    "sac": ("pbt-sac-pendulum", *TINY_SAC),
}


@functools.cache
def build(name, *overrides):
    preset, *own = RUNS[name]
    return make_workflow(preset, [*TINY, *own, *overrides])


@functools.cache
def start(name):
    workflow, inputs = build(name, "population.devices=1")
    return jax.jit(workflow.init)(KEY, inputs)


@functools.cache
def trained_alone(name):
    """Each member's round by plain calls, with no population layer."""
    state, train = start(name), jax.jit(build(name, "population.devices=1")[0].groups[0].trainer.train)
    keys = [jax.random.fold_in(Stream.TRAIN.key(KEY), i) for i in range(3)]
    members = [take((state.members["main"], state.hyperparams), i) for i in range(3)]
    return [
        train(key, *member, state.inputs.task, state.buffer)[0].agent for key, member in zip(keys, members, strict=True)
    ]


@pytest.mark.parametrize(("layout", "devices"), [("map", 1), ("vmap", 2)])
@pytest.mark.parametrize("name", RUNS)
def test_a_member_in_a_population_matches_the_same_member_alone(name, layout, devices):
    workflow, _ = build(name, f"population.layout={layout}", f"population.devices={devices}")
    population, state = workflow.population, start(name)
    if population.mesh.size > 1:
        state = state._replace(members=population.pad(state.members))
        state = jax.device_put(state, population.shardings(state))
    state, _ = jax.jit(workflow.step)(state)
    for i, alone in enumerate(trained_alone(name)):
        assert_allclose(flat(take(jax.device_get(state.members["main"].agent), i)), flat(alone), rtol=1e-4, atol=1e-4)
        assert (
            np.abs(flat(alone.actor.variables) - flat(take(start(name).members["main"].agent.actor.variables, i))).max()
            > 2e-4
        )


def test_the_dataset_is_an_argument_not_a_constant():
    workflow, inputs = build("rebrac", "data.collect_episodes=2000")
    traced = jax.jit(workflow.step).trace(jax.eval_shape(workflow.init, KEY, inputs))
    assert sum(np.size(constant) for constant in traced.jaxpr.consts) < 1000 < inputs.task.table.rows.size
