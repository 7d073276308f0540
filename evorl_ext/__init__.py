"""Reinforcement learning with populations, in JAX.

Importing the package loads nothing heavy and changes no JAX setting.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evorl_ext.errors import DivergedError, InputError

if TYPE_CHECKING:
    from evorl_ext.data.load import load_dataset
    from evorl_ext.envs.base import Box, Discrete, Env
    from evorl_ext.runs.api import make_workflow, replay, resume, train
    from evorl_ext.runs.policies import load_policy
    from evorl_ext.runs.results.report import report
    from evorl_ext.runs.run import Run, load_run

__version__ = "0.1.0"
__all__ = [
    "Box",
    "Discrete",
    "DivergedError",
    "Env",
    "InputError",
    "Run",
    "load_dataset",
    "load_policy",
    "load_run",
    "make_workflow",
    "replay",
    "report",
    "resume",
    "train",
]

_HOMES = {
    **dict.fromkeys(("Box", "Discrete", "Env"), "envs.base"),
    **dict.fromkeys(("make_workflow", "replay", "resume", "train"), "runs.api"),
    **dict.fromkeys(("Run", "load_run"), "runs.run"),
    "load_dataset": "data.load",
    "load_policy": "runs.policies",
    "report": "runs.results.report",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
