import jax
import jax.numpy as jnp
import numpy as np
import study_pb2
from helpers import KEY

from evorl_ext.search import pb2
from evorl_ext.search.space import Choices, Range

SPACE = {"lr": Range(1e-4, 1.0, log=True), "mode": Choices(np.float32([3, 7]))}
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


def test_it_follows_a_moving_target_better_than_perturb():
    assert study_pb2.regrets("pb2", range(3)).mean() < study_pb2.regrets("perturb", range(3)).mean()
