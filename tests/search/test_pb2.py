import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY

from evorl_ext.search import pb2
from evorl_ext.search.pbt import PBT
from evorl_ext.search.scheduler import Scores
from evorl_ext.search.space import Choices, Mutation, Range, sample

SPACE = {"lr": Range(1e-4, 1.0, "log"), "mode": Choices(np.float32([3, 7]))}
FALLBACK = {"lr": jnp.full(8, 0.5), "mode": jnp.full(8, 3.0)}
COPIES = np.arange(8) >= 6
choose = jax.jit(pb2.choose)


def history_of(rounds, gain):
    """The first round only gives the starting fitness."""
    rng, history, fitness = np.random.default_rng(0), pb2.History.empty(8, SPACE), np.zeros(8, "f")
    for round in range(rounds):
        values = {"lr": np.float32(10 ** rng.uniform(-4, 0, 8)), "mode": rng.choice(np.float32([3, 7]), 8)}
        fitness = np.nan_to_num(fitness) + np.float32(gain(values) + 100 * (-1) ** round)  # shared luck
        history = history.add(values, jnp.asarray(fitness), np.arange(8), SPACE)
    return history


def peak(values):
    return -((np.log10(values["lr"]) + 3) ** 2) + (values["mode"] == 7)


def test_copies_go_where_the_gain_was_and_the_others_stay():
    chosen = choose(KEY, history_of(12, peak), SPACE, COPIES, FALLBACK)
    assert np.abs(np.log10(chosen["lr"][6:]) + 3).max() < 0.5
    assert chosen["mode"].tolist() == [3] * 6 + [7] * 2
    assert chosen["lr"][:6].tolist() == [0.5] * 6


def test_it_waits_for_two_rounds_of_data():
    assert choose(KEY, history_of(2, peak), SPACE, COPIES, FALLBACK)["lr"].tolist() == [0.5] * 8
    assert choose(KEY, history_of(3, peak), SPACE, COPIES, FALLBACK)["lr"][7] != 0.5


def test_an_earlier_pick_pushes_the_next_one_away():
    chosen = choose(KEY, history_of(3, lambda values: np.zeros(8)), SPACE, COPIES, FALLBACK)
    assert (chosen["lr"][6], chosen["mode"][6]) != (chosen["lr"][7], chosen["mode"][7])


def test_members_that_diverged_count_against_their_values():
    history = history_of(12, lambda values: np.where(values["lr"] > 0.05, np.nan, np.log10(values["lr"])))
    chosen = choose(KEY, history._replace(start=jnp.nan_to_num(history.start)), SPACE, COPIES, FALLBACK)["lr"][6:]
    assert np.all((chosen > 1e-3) & (chosen < 0.1))


def regret(scheduler, key, rounds=40):
    """Each round, a member loses its squared distance from a point that circles. This is the least loss of four."""
    space = dict.fromkeys("xy", Range(0.0, 1.0))

    def one_round(carry, turn):
        (state, values, total), (round, keys) = carry, turn
        angle = 2 * jnp.pi * round / rounds
        total -= (values["x"] - 0.5 - 0.4 * jnp.cos(angle)) ** 2 + (values["y"] - 0.5 - 0.4 * jnp.sin(angle)) ** 2
        scores = Scores(round + 1, total, jnp.ones(4, bool), values, space, Mutation())
        state, decision = scheduler.decide(keys[0], state, scores)
        state, values = scheduler.propose(keys[1], state, scores, decision)
        return (state, values, total[decision.parent]), total.max()

    first_key, state_key, key = jax.random.split(key, 3)
    values = jax.vmap(sample, (0, None))(jax.random.split(first_key, 4), space)
    first = scheduler.init(state_key, 4, space), values, jnp.zeros(4)
    return -jax.lax.scan(one_round, first, (jnp.arange(rounds), jax.random.split(key, (rounds, 2))))[1][-1]


def test_it_follows_a_moving_target_better_than_perturb():
    ours, theirs = ([jax.jit(regret)(kind(), key) for key in jax.random.split(KEY, 3)] for kind in (pb2.PB2, PBT))
    assert np.mean(ours) < np.mean(theirs)


@pytest.mark.cpu
def test_no_factorisation_is_batched_as_those_can_deadlock_on_several_cpu_devices():
    text = choose.lower(KEY, pb2.History.empty(8, SPACE), SPACE, COPIES, FALLBACK).as_text()
    batches = re.findall(r'lapack_\w+.*num_batch_dims = "(\d+)"', text)
    assert set(batches) == {"0"}
