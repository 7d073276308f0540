"""Reads the dataset that a config names or holds. It imports no JAX."""

import os

from evorl_ext import plugins
from evorl_ext.config.sections import DataConfig, InMemory
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.load import read_dataset
from evorl_ext.errors import InputError

MOVED = "If the dataset has moved, add data.path=NEW_PLACE."


def dataset_of(data: DataConfig) -> Dataset | None:
    if data.path is None:
        return None
    if isinstance(data.path, InMemory):
        return read_dataset(data.path.source, data)
    if data.path.startswith(plugins.PREFIX):
        source = plugins.find(data.path, "data.path")
        return read_dataset(source() if callable(source) else source, data)
    if os.path.isabs(data.path) and not os.path.exists(data.path):
        raise InputError(f"Dataset {data.path}: there is no such file. {MOVED}")
    return read_dataset(data.path, data)
