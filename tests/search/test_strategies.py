import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY

from evorl_ext.config.evolution import STRATEGIES
from evorl_ext.search.pbt import half_truncation
from evorl_ext.search.strategies import Strategy, cost_of

LIKE = {"w": jnp.zeros(8)}


def evolve(name, size, generations, spoil=lambda fitness: fitness, **given):
    """The mean after climbing towards all ones."""
    settings = STRATEGIES[name](**given).model_dump(exclude_none=True)
    strategy = Strategy(STRATEGIES[name].EVOSAX, size, settings.pop("optimizer", None))

    def run(settings):
        def generation(state, key):
            population, state = strategy.ask(key, state, LIKE, settings)
            fitness = spoil(-jnp.sum((population["w"] - 1) ** 2, axis=1))
            return strategy.tell(key, state, population, fitness, settings), None

        state = jax.lax.scan(generation, strategy.init(KEY, LIKE, settings), jax.random.split(KEY, generations))[0]
        return strategy.mean(state, LIKE, settings)["w"]

    return np.asarray(jax.jit(run)(settings))


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_maximises_even_among_non_finite_members(name):
    mean = evolve(name, 32, 200, lambda fitness: fitness.at[:3].set(jnp.array([np.nan, np.inf, -np.inf])))
    assert np.abs(mean - 1).max() < 0.25


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_runs_at_its_least_size(name):
    assert np.isfinite(evolve(name, STRATEGIES[name].LEAST, 10)).all()


def test_settings_reach_evosax():
    assert np.abs(evolve("open_es", 32, 1, learning_rate=0.3)) == pytest.approx(0.3, rel=1e-3)
    assert np.linalg.norm(evolve("pgpe", 32, 1, optimizer="clipup", learning_rate=0.3)) == pytest.approx(0.3, rel=1e-3)
    assert evolve("open_es", 32, 50, lr_decay=0.5).max() < 0.05
    assert 0 < np.abs(evolve("sep_cma_es", 32, 1, std_init=1e-4)).max() < 1e-3


def test_a_non_finite_fitness_costs_most_and_never_reaches_evosax():
    cost = np.asarray(cost_of(jnp.array([5, np.nan, -1e9, np.inf, -np.inf])))
    assert np.isfinite(cost).all()
    assert cost[0] < cost[2] < cost[[1, 3, 4]].min()
    assert np.isfinite(cost_of(jnp.full(2, np.nan))).all()


@pytest.mark.parametrize(
    ("fitness", "parent"),
    [
        ([1, 4, 2, 3], [3, 1, 1, 3]),
        ([5, 4, 3, 2, 1], [0, 1, 2, 0, 1]),
        ([np.nan, 2, 1, 3], [1, 1, 3, 3]),
        ([np.inf, np.nan, 1, np.nan], [2, 2, 2, 2]),
        ([np.nan, np.nan], [0, 1]),
    ],
)
def test_the_worse_half_copy_the_better_half_by_rank(fitness, parent):
    assert half_truncation(jnp.float32(fitness)).tolist() == parent


@pytest.mark.parametrize("name", ["cma_es", "sep_cma_es", "snes", "cr_fm_nes"])
def test_flat_fitness_does_not_collapse_the_search(name):
    settings = STRATEGIES[name]().model_dump(exclude_none=True)
    strategy = Strategy(STRATEGIES[name].EVOSAX, 32)

    def generation(state, key):
        ask_key, tell_key = jax.random.split(key)
        population, state = strategy.ask(ask_key, state, LIKE, settings)
        return strategy.tell(tell_key, state, population, jnp.full(32, -500.0), settings), population["w"].std(0).mean()

    spreads = jax.lax.scan(generation, strategy.init(KEY, LIKE, settings), jax.random.split(KEY, 40))[1]
    assert 0.1 < spreads[-1] / spreads[0] < 10


@pytest.mark.parametrize("name", [name for name in STRATEGIES if STRATEGIES[name].EVOSAX in ("CMA_ES", "Open_ES")])
def test_products_are_at_full_precision_on_any_hardware(name):
    settings = STRATEGIES[name]().model_dump(exclude_none=True)
    strategy = Strategy(STRATEGIES[name].EVOSAX, 8, settings.pop("optimizer", None))

    def generation():
        population, state = strategy.ask(KEY, strategy.init(KEY, LIKE, settings), LIKE, settings)
        return strategy.tell(KEY, state, population, population["w"].sum(axis=1), settings)

    products = [line for line in jax.jit(generation).lower().as_text().splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
