"""Fits what the estimators need, twice: once for selection, and afresh for the verdict."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from evorl_ext.agents.base import Agent
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.population import cluster
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.ope.behavior import Behavior
from evorl_ext.workflows.ope.dynamics import Dynamics
from evorl_ext.workflows.ope.estimator import Estimator, Evidence, Limits
from evorl_ext.workflows.ope.fitting import updates_for
from evorl_ext.workflows.ope.fqe import FQE, FQEInputs
from evorl_ext.workflows.ope.split import Fold, folds, horizon

_STARTS = 64, 512  # for selection, and for the verdict
_AT_A_WALL = 0.003  # of the rows, within a hundredth of the range
_BEYOND = 0.1  # how far a rollout may pass the log's range of a reading, as a share of it


class Fitted(NamedTuple):
    estimator: Estimator
    selection: Evidence
    final: Evidence


def fit_evidence(
    dataset: Dataset, table: OfflineBuffer, agent: Agent, fqe: FQE, inputs: FQEInputs, seed: int
) -> Fitted:
    """`table` is `dataset` in the agent's units. Images, categories and masks get no models."""
    softmaxes = getattr(agent, "softmaxes", None) or (Softmaxes(agent.choices) if agent.choices else None)
    width = 64 if table.obs_dim <= 16 or agent.seen.needs_encoding else 128
    behavior = Behavior(agent.seen, table.action_dim, softmaxes, width)
    dynamics = Dynamics(table.obs_dim, table.action_dim, softmaxes, width) if agent.measured.all() else None
    discount, updates = float(str(inputs.discount)), updates_for(len(dataset))
    both, inputs = folds(dataset, discount, _STARTS, seed), inputs._replace(first_obs=None)

    obs = table.on_host(np.arange(0, len(dataset), len(dataset) * table.obs_dim // 2**22 + 1)).obs
    units = Scaling().standardizing(obs, 0, agent.measured)
    units = units._replace(obs_std=np.where(np.ptp(obs, axis=0) > 0, units.obs_std, 1))
    rewards = [dataset.reward.min(), dataset.reward.max()]
    if dataset.terminated.any():
        rewards.append(0)  # what every step after a termination earns
    worst, best, mean = np.array([min(rewards), max(rewards), dataset.reward.mean(dtype=float)], np.float32)
    limits = Limits(worst, best, mean, *_range(np.asarray(units.to_agent(obs))))

    def support_of(key: jax.Array, fold: Fold) -> Any:
        return _fit(behavior, updates, key, table, units, _rows_of(fold))

    def ensemble_of(key: jax.Array, fold: Fold) -> Any:
        if dynamics is None:
            return None
        return _fit(dynamics, updates, key, table, units, _rows_of(fold), dynamics.lines(table, units, fold))

    def on_both(fit: Any, stream: int, device: Any) -> Any:
        with jax.default_device(device):
            keys = jax.random.split(Stream.EVIDENCE.key(jax.random.key(seed), stream))
            return jax.device_get(list(map(fit, keys, both)))

    with ThreadPoolExecutor() as pool:
        devices = jax.local_devices()
        fits = list(pool.map(on_both, (support_of, ensemble_of), range(2), (devices[0], devices[-1])))
    selection, final = (
        Evidence(inputs, units, limits, fold.fitted, fold.starts, support, ensemble)
        for fold, support, ensemble in zip(both, *cluster.leaders(fits), strict=True)
    )
    by_models = selection.ensemble is not None and selection.ensemble.is_trusted
    return Fitted(Estimator(behavior, dynamics, fqe, horizon(dataset, discount), by_models), selection, final)


def _rows_of(fold: Any) -> Any:
    """Without its starts, whose number would make another program."""
    return fold._replace(starts=None)


def _range(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An end at which the log often is, as a cosine's or a full tank's, is a wall. Any other is a frontier."""
    ends, span = np.array([obs.min(axis=0), obs.max(axis=0)]), np.ptp(obs, axis=0)
    strays = np.array([np.mean(np.abs(obs - end) <= span / 100, axis=0) < _AT_A_WALL for end in ends])
    return (ends + strays * _BEYOND * span * np.array([[-1], [1]])).astype(np.float32), strays


@partial(jax.jit, static_argnums=(0, 1))
def _fit(model: Any, updates: int, *arguments: Any) -> Any:
    return model.fit(*arguments, updates=updates)
