import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, Counter, Target, flat, noisy
from numpy.testing import assert_allclose, assert_array_equal

from evorl_ext.networks.normalize import Moments
from evorl_ext.networks.recurrent import RecurrentNet
from evorl_ext.population.layout import Population
from evorl_ext.search.strategies import Strategy
from evorl_ext.trees import take
from evorl_ext.workflows.evolution.es import EvolutionStrategy
from evorl_ext.workflows.evolution.ga import GeneticAlgorithm
from evorl_ext.workflows.evolution.rollout import Rollout

NET = RecurrentNet("rnn", 4, 1)
SETTINGS = {"mutation_std": np.float32(0.1), "std_init": np.float32(0.1), "learning_rate": np.float32(0.03)}
SETTINGS["std_decay"] = np.float32(1)


class Blind(Target):
    """Shows nothing, so that actions depend on the hidden state alone."""

    def start(self, key):
        return super().start(key)[0], jnp.zeros(2)

    def advance(self, key, simulator, action):
        simulator, _, reward, terminated = super().advance(key, simulator, action)
        return simulator, jnp.zeros(2), reward, terminated


class Quitter(Counter):
    """Pays 1 a step until the action is positive, and gives nonsense after that."""

    def advance(self, key, obs, action):
        after = obs.at[0].add(1)
        ends = action[0] > 0
        return jnp.where(ends, jnp.nan, after), after, 1.0, ends


def evolve(workflow, generations):
    step = jax.jit(workflow.step)
    states, history = [jax.jit(workflow.init)(KEY, SETTINGS)], []
    for _ in range(generations):
        state, metrics = step(states[-1])
        states.append(state)
        history.append(jax.device_get(metrics))
    return states, history


def make(kind, rollout, size=6, layout="vmap", devices=2, **transfers):
    population = Population.create(size, layout, devices)
    if kind == "ga":
        return GeneticAlgorithm(rollout, population, **transfers)
    return EvolutionStrategy(rollout, population, Strategy("Open_ES", size, "adam"))


def test_the_hidden_state_is_cleared_between_episodes():
    def total(steps, max_steps):
        rollout = Rollout(Blind(max_steps), NET, steps=steps, score="total")
        return float(jax.jit(rollout)(KEY, rollout.policy(noisy(NET.create(2)), Moments.empty((2,)))).fitness)

    assert total(9, max_steps=3) == pytest.approx(3 * total(None, max_steps=3), rel=1e-5)
    assert total(9, max_steps=9) != pytest.approx(total(9, max_steps=3), rel=1e-2)


@pytest.mark.parametrize(("steps", "episodes"), [(2, 1), (6, 2), (7, 3)])
def test_a_generation_of_eval_steps_runs_through_fresh_resets(steps, episodes):
    rollout = Rollout(Counter(3), NET, steps=steps)
    result = jax.jit(rollout)(KEY, rollout.policy(NET.create(2), Moments.empty((2,))))
    assert result.steps == steps
    assert result.seen.samples == steps
    assert result.env.time[0] == steps % 3
    assert result.fitness == pytest.approx(steps / episodes)
    assert (result.seen.variance[1] > 0) == (episodes > 1)


def test_steps_after_an_episodes_end_change_neither_fitness_nor_statistics():
    (_, state), (metrics,) = evolve(make("ga", Rollout(Quitter(20), NET), size=16, mem_transfer=True), 1)
    lengths, stats = metrics.env_steps, state.members.stats
    assert lengths.min() == 1
    assert lengths.max() == 20
    assert_array_equal(metrics.fitness, lengths)
    assert_array_equal(stats.samples, lengths)
    assert_allclose(stats.mean[:, 0], (lengths - 1) / 2, atol=1e-5)
    assert_allclose(stats.variance[:, 0], (lengths**2 - 1) / 12, atol=1e-4)
    assert np.isfinite(state.members.hidden).all()


@pytest.mark.parametrize("on", [None, "env_transfer", "mem_transfer", "fit_transfer"])
def test_each_transfer_carries_what_it_says_and_nothing_else(on):
    env = Target(100)
    workflow = make("ga", Rollout(env, NET, steps=3), **{on: True} if on else {})
    (_, one, two), (first, second) = jax.device_get(evolve(workflow, 2))
    assert (first.parent != np.arange(6)).sum() == 3

    for i, parent in enumerate(first.parent):  # parents and copies alike, replayed by hand
        before, after = take(one.members, parent), take(two.members, i)
        policy = workflow.rollout.policy(after.params, before.stats)
        carry = policy.reset(KEY)
        if on == "mem_transfer":
            assert np.abs(before.hidden).min() > 0
            carry = carry._replace(hidden=before.hidden[0])
        if on == "env_transfer":
            obs = before.env.obs[0]
            assert obs[0] == 3
        else:  # the new episode's number, from how far it moved the mean
            obs = np.float32([0, 2 * after.stats.mean[1] - before.stats.mean[1]])
            assert abs(obs[1] - before.stats.mean[1]) > 1e-3
        fitness = first.fitness[parent] if on == "fit_transfer" else 0
        for step in range(3):
            action, carry = policy(obs + np.float32([step, 0]), carry)
            fitness -= (action[0] - 0.5) ** 2
        assert second.fitness[i] == pytest.approx(float(fitness), abs=1e-4)
        assert_allclose(flat(after.stats), flat(carry.stats), atol=1e-5)


def test_mutation_is_independent_gaussian_noise_on_every_parameter():
    (_, state), _ = evolve(make("ga", Rollout(Target(), NET), size=200), 1)
    weights = np.stack([flat(take(jax.device_get(state.members.params), i)) for i in range(200)])
    assert_allclose(weights.std(axis=0), 0.1, rtol=0.25)
    assert np.abs(np.corrcoef(weights.T) - np.eye(weights.shape[1])).max() < 0.35
    assert len(set(state.members.stats.mean[:, 1].tolist())) == 1  # all met the same episode


@pytest.mark.parametrize("kind", ["ga", "es"])
def test_fitness_rises_and_no_layout_changes_the_run(kind):
    rollout = Rollout(Target(), NET, lanes=2)
    states, history = evolve(make(kind, rollout, size=10, devices=1), 30)
    assert np.median(history[0].fitness) < -0.5 < -0.2 < np.median(history[-1].fitness)
    stats = make(kind, rollout, size=10, devices=1).finalists(states[3]).stats
    assert set(stats.samples.tolist()) == {3 * 2 * 3 * (1 if kind == "ga" else 10)}
    for layout, devices in (("map", 2), ("vmap", 4)):
        assert_allclose(flat(evolve(make(kind, rollout, 10, layout, devices), 3)[1]), flat(history[:3]), atol=1e-4)


@pytest.mark.parametrize("kind", ["ga", "es"])
def test_members_that_break_the_simulator_rank_last_and_spoil_nothing(kind):
    class Fragile(Target):
        def advance(self, key, obs, action):
            return super().advance(key, jnp.where(action[0] > 0.1, jnp.nan, obs), action)

    workflow = make(kind, Rollout(Fragile(), NET), size=16)
    states, history = evolve(workflow, 3)
    assert 0 < np.isnan(history[0].fitness).sum() < 16
    assert np.isfinite(flat(workflow.finalists(states[-1]).params)).all()
    if kind == "ga":
        assert all(np.isfinite(metrics.fitness[metrics.parent]).all() for metrics in history)
    else:
        assert np.isfinite(flat(states[-1].search.stats)).all()
