"""A `Dataset` as an npz file, whole. A run keeps one of data that it was given in memory."""

import dataclasses
import json
import math
from typing import Any, BinaryIO

import numpy as np

from evorl_ext.datasets.arrays import Store
from evorl_ext.datasets.budget import Budget, refusing_damage
from evorl_ext.datasets.dataset import About, Dataset
from evorl_ext.errors import InputError
from evorl_ext.labels import Labels
from evorl_ext.spaces import ObsSpec

VERSION = 1
_ABOUT = "evorl_ext_dataset"  # JSON, as bytes
_ARRAYS = [field.name for field in dataclasses.fields(Dataset) if field.name not in ("steps", "about")]


def write(file: BinaryIO, dataset: Dataset) -> None:
    """Its arrays as they are, and the rest as JSON in one more array."""
    about = {"format_version": VERSION, "steps": dataset.steps, "about": dataclasses.asdict(dataset.about)}
    text = json.dumps(about, default=np.ndarray.tolist).encode()
    arrays: Any = {name: array for name in _ARRAYS if (array := getattr(dataset, name)) is not None}
    np.savez(file, **arrays | {_ABOUT: np.frombuffer(text, np.uint8)})


def matches(store: Store) -> bool:
    return _ABOUT in store


def read(store: Store) -> Dataset:
    with refusing_damage("the file", KeyError, TypeError, json.JSONDecodeError):
        stored = json.loads(store[_ABOUT][()].tobytes())
        if stored["format_version"] > VERSION:
            raise InputError(
                f"it has format_version {stored['format_version']}; this release reads {VERSION}. Upgrade."
            )
        about: Any = {key: tuple(value) if isinstance(value, list) else value for key, value in stored["about"].items()}
        if about["action_bounds"]:
            about["action_bounds"] = tuple(np.array(about["action_bounds"], np.float32))
        about["obs_spec"] = ObsSpec.from_json(about.get("obs_spec"))
        about["labels"] = Labels.from_json(about.get("labels"))
        budget = Budget()
        for name in store:
            budget.claim(f"'{name}'", 4 * math.prod(store[name].shape))
        arrays = {name: store[name][()] for name in _ARRAYS if name in store}
        return Dataset(**arrays, steps=stored["steps"], about=About(**about))
