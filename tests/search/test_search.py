import functools

import jax
import numpy as np
import pytest
from helpers import KEY
from hypothesis import given
from hypothesis import strategies as st

from evorl_ext.search.pbt import truncation
from evorl_ext.search.space import Choices, Mutation, Range, sample

KEYS = jax.random.split(KEY, 4000)


@functools.partial(jax.jit, static_argnames="rule")
def mutate(values, space, rule="perturb", resample=0.1):
    return jax.vmap(lambda key: Mutation(0.2, resample, rule)(key, values, space))(KEYS)


@jax.jit
def parents(fitness, active=True):
    return jax.vmap(lambda key: truncation(key, fitness, 0.2, active))(KEYS[:100])


def test_draws_are_uniform_in_each_ranges_own_coordinate():
    space = {"a": Range(2.0, 12.0), "b": Range(1e-4, 1.0, "log"), "n": Range(1.0, 3.0, integer=True)}
    drawn = jax.vmap(lambda key: sample(key, space | {"c": Choices(np.float32([5, 7]))}))(KEYS)
    np.testing.assert_allclose(np.quantile(drawn["a"], [0, 0.25, 1]), [2, 4.5, 12], atol=0.3)
    np.testing.assert_allclose(np.quantile(np.log10(drawn["b"]), [0, 0.25, 1]), [-4, -3, 0], atol=0.15)
    np.testing.assert_allclose([(drawn["n"] == n).mean() for n in (1, 2, 3)], 1 / 3, atol=0.03)
    assert set(drawn["c"].tolist()) == {5, 7}


@pytest.mark.parametrize("rule", ["perturb", "scale"])
@pytest.mark.parametrize("scale", ["linear", "log"])
@given(low=st.floats(1e-6, 100), ratio=st.floats(1.01, 1e4), share=st.sampled_from([0, 1]) | st.floats(0, 1))
def test_mutations_stay_in_range(rule, scale, low, ratio, share):
    low, high = np.float32(low), np.float32(low * ratio)
    value = np.clip(np.float32(low + share * (high - low)), low, high)
    moved = np.asarray(mutate({"x": value}, {"x": Range(low, high, scale)}, rule)["x"])
    assert low <= moved.min() < moved.max() <= high


@pytest.mark.parametrize("rule", ["perturb", "scale"])
def test_mutations_are_independent(rule):
    moved = mutate(dict.fromkeys("abc", 0.5), dict.fromkeys("abc", Range(0.0, 1.0)), rule)
    assert np.abs(np.corrcoef(list(moved.values())) - np.eye(3)).max() < 0.06


def test_perturb_steps_reflects_and_sometimes_draws_afresh():
    space = {"x": Range(1e-5, 1.0, "log")}
    steps = np.log10(mutate({"x": 1e-3}, space, resample=0.0)["x"]) + 3
    assert (steps.min(), steps.max()) == pytest.approx((-1, 1), abs=0.01)
    assert np.log10(mutate({"x": 1.0}, space, resample=0.0)["x"]).mean() == pytest.approx(-0.5, abs=0.03)
    assert (np.abs(np.log10(mutate({"x": 1e-3}, space)["x"]) + 3) > 1.001).mean() == pytest.approx(0.06, abs=0.015)


def test_scale_multiplies_and_leaves_zero():
    moved = mutate({"x": -2.0, "zero": 0.0}, dict.fromkeys(["x", "zero"], Range(-5.0, 5.0)), "scale")
    assert (moved["x"].min(), moved["x"].max()) == pytest.approx((-2.4, -1.6), abs=0.01)
    assert (moved["zero"] == 0).all()


@pytest.mark.parametrize(("value", "expected"), [(9, {1}), (1, {9, 4}), (4, {1, np.inf}), (np.inf, {4})])
def test_a_choice_is_inherited_and_one_time_in_five_moves_to_a_neighbour(value, expected):
    space = {"c": Choices(np.float32([9, 1, 4, np.inf])), "only": Choices(np.float32([3]))}
    moved = mutate({"c": float(value), "only": 3.0}, space)
    assert set(moved["c"].tolist()) == {value, *expected}
    assert (moved["c"] == value).mean() == pytest.approx(0.8, abs=0.02)
    assert set(moved["only"].tolist()) == {3}


@pytest.mark.parametrize("rule", ["perturb", "scale"])
@pytest.mark.parametrize(("value", "expected"), [(1, {1, 2}), (2, {1, 2, 3})])
def test_small_integers_move(rule, value, expected):
    moved = mutate({"n": float(value)}, {"n": Range(1.0, 3.0, integer=True)}, rule, resample=0.0)["n"]
    assert set(moved.tolist()) == expected
    assert 0.03 < (moved != value).mean() < 0.5


@pytest.mark.parametrize("rule", ["perturb", "scale"])
def test_a_discount_is_drawn_and_moved_by_the_log_of_its_horizon(rule):
    space = {"discount": Range(0.9, 0.999, "horizon")}
    drawn = jax.vmap(lambda key: sample(key, space))(KEYS)["discount"]
    np.testing.assert_allclose(np.quantile(1 / (1 - drawn), [0, 0.5, 1]), [10, 100, 1000], rtol=0.1)
    horizons = 1 / (1 - mutate({"discount": 0.99}, space, rule, resample=0.0)["discount"])
    assert (horizons.min(), horizons.max()) == pytest.approx((100**0.8, 100**1.2), rel=0.02)


@pytest.mark.parametrize(("size", "count"), [(1, 0), (2, 1), (7, 1), (8, 2), (13, 3)])
def test_the_worst_fifth_copy_the_best_fifth(size, count):
    fitness = np.random.default_rng(size).permutation(size).astype("f")
    chosen = np.asarray(parents(fitness))
    assert ((chosen != np.arange(size)) == (fitness < count)).all()
    assert set(fitness[chosen[:, fitness < count]].ravel()) == set(range(size - count, size))
    assert (parents(fitness, False) == np.arange(size)).all()


@given(st.lists(st.sampled_from([np.nan, np.inf, -np.inf, 0.0, 1.0, -5.0]), min_size=8, max_size=8), st.booleans())
def test_a_non_finite_member_is_never_a_parent_and_is_always_replaced(fitness, active):
    fitness = np.float32(fitness)
    chosen = np.asarray(parents(fitness, active))
    if np.isfinite(fitness).any():
        assert np.isfinite(fitness[chosen]).all()
        assert (np.take_along_axis(chosen, chosen, axis=1) == chosen).all()  # a parent is not itself replaced
    else:
        assert (chosen == np.arange(8)).all()
