"""Reads the dataset that a config names or holds. It imports no JAX."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from evorl_ext import plugins
from evorl_ext.config.layers import Overrides, stack
from evorl_ext.config.reward import OWN_REWARD
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.config.sections import DataConfig, InMemory
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.describe import describe
from evorl_ext.datasets.history import readings, with_history
from evorl_ext.datasets.load import read_dataset
from evorl_ext.envs.step_formulas import names_in
from evorl_ext.errors import InputError
from evorl_ext.schema import Section
from evorl_ext.validation import validate

MOVED = "If the dataset has moved, add data.path=NEW_PLACE."


def dataset_of(config: PBTRunConfig) -> Dataset | None:
    return _read(config.data, _named_by(config) if config.has_formulas else None)


def _read(data: DataConfig, named: tuple[str, ...] | None = None) -> Dataset | None:
    source: Any = data.path
    if source is None:
        return None
    if isinstance(source, InMemory):
        source = source.source
    elif source.startswith(plugins.PREFIX):
        source = plugins.find(source, "data.path")
        source = source() if callable(source) else source
    elif os.path.isabs(source) and not os.path.exists(source):
        raise InputError(f"Dataset {source}: there is no such file. {MOVED}")
    return read_dataset(source, data, named=named)


def _named_by(config: PBTRunConfig) -> tuple[str, ...]:
    """What a function reads cannot be known, so it is taken to read the reward."""
    texts = [config.objective or OWN_REWARD, *config.terms.values(), *(limit.cost for limit in config.limits.values())]
    return tuple(name for text in texts for name in names_in(OWN_REWARD if text.startswith(plugins.PREFIX) else text))


def visible(dataset: Dataset, config: PBTRunConfig) -> Dataset:
    """The file holds whole observations, so what the environment hides is taken out of it too."""
    if not (hidden := config.env_options.hide_obs):
        return dataset
    if dataset.about.history:
        return with_history(visible(readings(dataset), config), dataset.about.history)
    shown = np.setdiff1d(np.arange(dataset.obs.shape[1]), hidden)
    return replace(
        dataset,
        obs=dataset.obs[:, shown],
        next_obs=dataset.next_obs[:, shown],
        about=replace(dataset.about, obs_spec=None, labels=None),
    )


class _DataOnly(Section):
    data: DataConfig = DataConfig()


def data_info(path: str, overrides: Overrides = ()) -> dict[str, Any]:
    """Describes a dataset as a run with the same `data` keys would read it."""
    data = validate(_DataOnly, stack({}, overrides)[0]).data
    is_named = path.startswith(plugins.PREFIX)
    dataset = _read(data.model_copy(update={"path": path})) if is_named else read_dataset(path, data)
    assert dataset is not None
    if data.action_low is None and data.action_high is None:
        return describe(dataset)
    size = dataset.action.shape[1]
    if any(end is None or np.size(end) not in (1, size) for end in (data.action_low, data.action_high)):
        raise InputError(f"Give both data.action_low and data.action_high, each as one number or a list of {size}.")
    return describe(dataset, (np.full(size, data.action_low, np.float32), np.full(size, data.action_high, np.float32)))
