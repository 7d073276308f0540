"""Describes a dataset as a run with the same `data` keys would read it. It imports no JAX."""

from typing import Any

import numpy as np

from evorl_ext.config.data import dataset_of
from evorl_ext.config.layers import Overrides, stack
from evorl_ext.config.sections import DataConfig
from evorl_ext.datasets.describe import describe
from evorl_ext.datasets.load import read_dataset
from evorl_ext.errors import InputError
from evorl_ext.plugins import PREFIX
from evorl_ext.schema import Section
from evorl_ext.validation import validate


class _DataOnly(Section):
    data: DataConfig = DataConfig()


def data_info(path: str, overrides: Overrides = ()) -> dict[str, Any]:
    data = validate(_DataOnly, stack({}, overrides)[0]).data
    dataset = (
        dataset_of(data.model_copy(update={"path": path})) if path.startswith(PREFIX) else read_dataset(path, data)
    )
    assert dataset is not None
    if data.action_low is None and data.action_high is None:
        return describe(dataset)
    size = dataset.action.shape[1]
    if any(end is None or np.size(end) not in (1, size) for end in (data.action_low, data.action_high)):
        raise InputError(f"Give both data.action_low and data.action_high, each as one number or a list of {size}.")
    return describe(dataset, (np.full(size, data.action_low, np.float32), np.full(size, data.action_high, np.float32)))
