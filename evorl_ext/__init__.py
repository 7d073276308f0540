"""Reinforcement learning with populations, in JAX.

Importing the package loads nothing heavy and changes no JAX setting.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evorl_ext.errors import DivergedError, InputError

if TYPE_CHECKING:
    from evorl_ext.data.load import load_dataset
    from evorl_ext.runs.api import make_workflow, resume, train
    from evorl_ext.runs.policies import load_policy

__version__ = "0.1.0"
__all__ = ["DivergedError", "InputError", "load_dataset", "load_policy", "make_workflow", "resume", "train"]

_HOMES = {
    "load_dataset": "data.load",
    "load_policy": "runs.policies",
    "make_workflow": "runs.api",
    "resume": "runs.api",
    "train": "runs.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
