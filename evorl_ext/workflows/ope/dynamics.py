"""An ensemble of models of the next state, the reward and termination, and its check on held-out episodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from evorl_ext.buffers.batch import Batch
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.network import Network, Variables, WithStats
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.trees import take
from evorl_ext.workflows.ope.fitting import fitted
from evorl_ext.workflows.ope.split import AHEAD, MODELS, Fold

_RIDGE, _FINEST = 1e-6, 1e-3
_WORTH_IT = 0.98  # of the squared error of the linear fit
_DISAGREEMENT = 3.0  # allowed between two models, as a multiple of its 99th percentile on held-out steps
_LEAST_DISAGREEMENT = 0.05  # that is always allowed, in stds of a reading
_OVERCONFIDENT, _SMALL = 3.0, 0.05  # squared error against the models' own spread, and against a reading's variance


class LinearFit(NamedTuple):
    """A linear fit, of which a network learns the rest. It keeps a reading that follows from others in step."""

    weights: Any
    scale: Any  # of what it leaves
    end_odds: Any  # the log-odds of a termination


class Model(NamedTuple):
    line: LinearFit
    variables: Variables
    share: Any  # of the network's part in each reading: as much as held-out steps bear out
    noise: jax.Array  # held-out errors in units of the predicted std; whole rows keep their correlations


class Ensemble(NamedTuple):
    models: Model  # a row each
    most_apart: jax.Array  # a step on which two models differ by more is outside the data
    error: jax.Array  # squared, for each reading, after `AHEAD` steps of the log's actions
    spread: jax.Array  # what the models expect of that

    @property
    def is_trusted(self) -> bool:
        return bool(np.all(self.error <= _OVERCONFIDENT * self.spread + _SMALL))


class Prediction(NamedTuple):
    obs: jax.Array  # standardised
    std: jax.Array
    reward: jax.Array  # in the table's units
    end: jax.Array  # log-odds


@dataclass(frozen=True)
class Dynamics:
    obs_dim: int
    action_dim: int
    softmaxes: Softmaxes | None
    width: int

    @cached_property
    def network(self) -> Network:
        inputs = self.obs_dim + (self.softmaxes.size if self.softmaxes else self.action_dim)
        return Network(MLP((self.width, self.width), 2 * self.obs_dim + 2), (inputs,), tuned=True)

    def lines(self, table: OfflineBuffer, units: Scaling, fold: Fold) -> LinearFit:
        """On the host, as these need float64."""

        def line(rows: np.ndarray) -> LinearFit:
            batch: Any = table.on_host(rows[: 1 << 14])
            action = batch.action
            if self.softmaxes:
                action = np.hstack([action[:, [i]] == np.arange(n) for i, n in enumerate(self.softmaxes.counts)])
            x = np.column_stack([units.to_agent(batch.obs), action, np.ones(len(action))])
            y, goes_on = np.column_stack([units.to_agent(batch.next_obs), batch.reward]), batch.terminated == 0
            x, y = (x[goes_on], y[goes_on]) if goes_on.any() else (x, y)
            weights = np.linalg.solve(x.T @ x + _RIDGE * len(x) * np.eye(x.shape[1]), x.T @ y)
            rewards = np.std(batch.reward) or 1.0
            scale = np.maximum((y - x @ weights).std(axis=0), np.append([_FINEST] * self.obs_dim, 0.3 * rewards))
            ends = np.clip(1 - goes_on.mean(), 1e-12, 1 - 1e-6)
            return LinearFit(weights, scale, np.log(ends / (1 - ends)))

        return jax.tree.map(lambda *leaves: np.array(leaves, np.float32), *map(line, fold.resampled))

    def predict(self, model: Model, obs: jax.Array, action: jax.Array) -> Prediction:
        """`obs` is standardised."""
        x = jnp.concatenate([obs, self.softmaxes.one_hot(action) if self.softmaxes else action], axis=-1)
        line, outputs, size = model.line, self.network.apply(model.variables, x), self.obs_dim
        mean = jnp.matmul(x, line.weights[:-1], precision="highest") + line.weights[-1]
        mean += line.scale * model.share * outputs[:, : size + 1]
        std = line.scale[:size] * (0.01 + jax.nn.softplus(outputs[:, size + 1 : -1]))
        return Prediction(mean[:, :size], std, mean[:, size], line.end_odds + 3 * outputs[:, -1])

    def fit(
        self, key: jax.Array, table: OfflineBuffer, units: Scaling, fold: Fold, lines: LinearFit, updates: int
    ) -> Ensemble:
        held = table.at(jnp.asarray(fold.checked))

        def fit_one(given: tuple[jax.Array, LinearFit, jax.Array]) -> tuple[Model, jax.Array]:
            key, line, rows = given

            def loss(variables: Variables, _: jax.Array, batch: Batch) -> WithStats:
                model = Model(line, variables, share=1.0, noise=jnp.zeros(0))
                predicted = self.predict(model, units.to_agent(batch.obs), batch.action)
                error = predicted.obs - units.to_agent(batch.next_obs)
                # The std is fitted apart, or the mean would give up wherever it is hard.
                surprise = jnp.log(predicted.std)
                surprise += optax.huber_loss(jax.lax.stop_gradient(error) / predicted.std, delta=4)
                of_state = optax.huber_loss(error / line.scale[:-1], delta=3) + 0.02 * surprise
                of_reward = optax.huber_loss((predicted.reward - batch.reward) / line.scale[-1], delta=10)
                of_end = optax.sigmoid_binary_cross_entropy(predicted.end, batch.terminated)
                return jnp.mean((1 - batch.terminated) * of_state.sum(axis=-1) + of_reward + 3 * of_end), {}

            init_key, key = jax.random.split(key)
            variables = fitted(key, loss, self.network.init(init_key), table, rows, updates)
            model = Model(line, variables, share=1.0, noise=jnp.zeros(0))
            model = model._replace(share=self._borne_out(model, units, held))
            predicted = self.predict(model, units.to_agent(held.obs), held.action)
            noise = jnp.clip((units.to_agent(held.next_obs) - predicted.obs) / predicted.std, -5, 5)
            noise *= 1 - held.terminated[:, None]
            return model._replace(noise=noise - noise.mean(axis=0)), predicted.obs

        models, predictions = jax.lax.map(fit_one, (jax.random.split(key, MODELS), lines, fold.resampled))
        usual = jnp.percentile(distance(predictions, jnp.roll(predictions, 1, axis=0)).max(axis=0), 99)
        most_apart = jnp.maximum(_DISAGREEMENT * usual, _LEAST_DISAGREEMENT)
        return Ensemble(models, most_apart, *self._errors(jax.random.fold_in(key, 1), models, table, units, fold))

    def _borne_out(self, model: Model, units: Scaling, held: Batch) -> jax.Array:
        """Where a reading is linear but for its noise, a network learns only the noise, and would make it drift."""
        linear = self.predict(model._replace(share=0), units.to_agent(held.obs), held.action).obs
        whole = self.predict(model._replace(share=1), units.to_agent(held.obs), held.action).obs
        real = units.to_agent(held.next_obs)
        left = (1 - held.terminated[:, None]) * (real - linear)
        added = (1 - held.terminated[:, None]) * (whole - linear)
        share = jnp.clip(jnp.sum(left * added, axis=0) / (jnp.sum(added**2, axis=0) + 1e-20), 0, 1)
        helps = jnp.sum((left - share * added) ** 2, axis=0) < _WORTH_IT * jnp.sum(left**2, axis=0)
        return jnp.append(share * helps, 1)

    def _errors(
        self, key: jax.Array, models: Model, table: OfflineBuffer, units: Scaling, fold: Fold
    ) -> tuple[jax.Array, jax.Array]:
        """For each reading, the squared error after `AHEAD` logged actions, and the models' variance there."""
        rows, steps = jnp.asarray(fold.checked), jnp.asarray(fold.checked_steps)

        def step(carry: tuple[jax.Array, jax.Array], inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
            (obs, real), (ahead, draws) = carry, inputs
            batch = table.at(rows + jnp.minimum(ahead, steps - 1))
            predicted = jax.vmap(self.predict, (0, 0, None))(models, obs, batch.action)
            moves = ((ahead < steps) & (batch.terminated == 0))[:, None]
            obs = jnp.where(moves, predicted.obs + predicted.std * jax.vmap(take)(models.noise, draws), obs)
            return (obs, jnp.where(moves, units.to_agent(batch.next_obs), real)), None

        first = units.to_agent(table.at(rows).obs)
        all_inputs = jnp.arange(AHEAD), jax.random.randint(key, (AHEAD, MODELS, len(rows)), 0, len(rows))
        obs, real = jax.lax.scan(step, (jnp.broadcast_to(first, (MODELS, *first.shape)), first), all_inputs)[0]
        return jnp.mean((obs.mean(axis=0) - real) ** 2, axis=0), obs.var(axis=0, ddof=1).mean(axis=0)


def distance(one: jax.Array, other: jax.Array) -> jax.Array:
    return jnp.abs(one - other).max(axis=-1)
