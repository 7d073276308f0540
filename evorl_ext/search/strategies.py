"""evosax's distribution-based strategies, made to maximise and to take traced settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from evosax import algorithms
from evosax.core.optimizer import clipup

from evorl_ext.trees import Tree

_LEAST_DECAY = 1e-4  # evosax divides by the std, so it must not reach 0
# These weigh members by their places. Tied ones would share a place, and the weights would no longer sum as they must.
_BY_ORDER = ("CMA_ES", "Sep_CMA_ES", "SNES", "CR_FM_NES")
# An accelerator rounds the factors of a product by default, and a covariance matrix would cease to be positive.
_FULL_PRECISION = partial(jax.default_matmul_precision, "highest")
Settings = Mapping[str, Any]  # the numbers of a `StrategySettings`


def cost_of(fitness: jax.Array) -> jax.Array:
    """What evosax minimises. A non-finite fitness comes just behind the worst, as some strategies use its size."""
    finite = jnp.isfinite(fitness)
    worst = jnp.where(finite.any(), jnp.min(fitness, where=finite, initial=jnp.inf), 0)
    return -jnp.where(finite, fitness, worst - 1e-3 * (1 + jnp.abs(worst)))


@dataclass(frozen=True)
class Strategy:
    name: str  # evosax's
    size: int
    optimizer: str | None = None

    def init(self, key: jax.Array, mean: Tree, settings: Settings) -> Tree:
        algorithm, params = self._build(mean, settings)
        # Weakly typed scalars would make the second generation recompile.
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), algorithm.init(key, mean, params))

    def ask(self, key: jax.Array, state: Tree, like: Tree, settings: Settings) -> tuple[Tree, Tree]:
        """A population of trees shaped `like`, and the new state."""
        algorithm, params = self._build(like, settings)
        with _FULL_PRECISION():
            return algorithm.ask(key, state, params)

    def tell(self, key: jax.Array, state: Tree, population: Tree, fitness: jax.Array, settings: Settings) -> Tree:
        algorithm, params = self._build(jax.tree.map(lambda leaf: leaf[0], population), settings)
        cost = cost_of(fitness)
        if self.name in _BY_ORDER:
            cost = jnp.argsort(jnp.lexsort((jax.random.uniform(key, cost.shape), cost))).astype(cost.dtype)
        with _FULL_PRECISION():
            return algorithm.tell(key, population, cost, state, params)[0]

    def mean(self, state: Tree, like: Tree, settings: Settings) -> Tree:
        return self._build(like, settings)[0].get_mean(state)

    def _build(self, like: Tree, settings: Settings) -> tuple[Any, Any]:
        """evosax takes some settings in its constructor, so it is built inside the trace."""
        arguments: dict[str, Any] = {}
        if "learning_rate" in settings:
            arguments["optimizer"] = self._optimizer(settings)
        if "std_decay" in settings:
            arguments["std_schedule"] = lambda generation: (
                settings["std_init"] * jnp.maximum(settings["std_decay"] ** generation, _LEAST_DECAY)
            )
        algorithm = getattr(algorithms, self.name)(self.size, like, **arguments)
        params = algorithm.default_params
        return algorithm, params.replace(**{key: value for key, value in settings.items() if hasattr(params, key)})

    def _optimizer(self, settings: Settings) -> optax.GradientTransformation:
        rate = settings["learning_rate"]
        if self.optimizer == "clipup":
            optimizer = clipup(learning_rate=rate, max_velocity=2 * rate)
        else:
            optimizer = optax.adam(rate) if self.optimizer == "adam" else optax.sgd(rate)
        return optax.chain(
            optimizer,
            optax.add_decayed_weights(-rate * settings.get("weight_decay", 0.0)),
            optax.scale_by_schedule(lambda generation: settings.get("lr_decay", 1.0) ** generation),
        )
