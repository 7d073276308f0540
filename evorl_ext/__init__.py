"""Reinforcement learning with populations, in JAX.

Importing the package loads nothing heavy and changes no JAX setting. The agents are in `evorl_ext.agents`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evorl_ext.errors import DivergedError as DivergedError
from evorl_ext.errors import InputError as InputError
from evorl_ext.errors import SimulatorError as SimulatorError
from evorl_ext.version import __version__ as __version__

if TYPE_CHECKING:
    from evorl_ext import agents as agents
    from evorl_ext.api.run import Run as Run
    from evorl_ext.api.run import load_run as load_run
    from evorl_ext.api.training import last_run as last_run
    from evorl_ext.api.training import make_workflow as make_workflow
    from evorl_ext.api.training import replay as replay
    from evorl_ext.api.training import resume as resume
    from evorl_ext.api.training import train as train
    from evorl_ext.buffers.batch import Batch as Batch
    from evorl_ext.buffers.offline import OfflineBuffer as OfflineBuffer
    from evorl_ext.buffers.replay import ReplayBuffer as ReplayBuffer
    from evorl_ext.buffers.rollout import Rollout as Rollout
    from evorl_ext.datasets.dataset import Dataset as Dataset
    from evorl_ext.datasets.load import load_dataset as load_dataset
    from evorl_ext.envs.base import Env as Env
    from evorl_ext.envs.host import HostEnv as HostEnv
    from evorl_ext.envs.make import make_env as make_env
    from evorl_ext.networks.normalize import Scaling as Scaling
    from evorl_ext.networks.policy import Policy as Policy
    from evorl_ext.reports.report import report as report
    from evorl_ext.search.scheduler import Decision as Decision
    from evorl_ext.search.scheduler import Scheduler as Scheduler
    from evorl_ext.search.scheduler import Scores as Scores
    from evorl_ext.spaces import Box as Box
    from evorl_ext.spaces import Discrete as Discrete
    from evorl_ext.spaces import MultiDiscrete as MultiDiscrete
    from evorl_ext.storage.policies import load_policy as load_policy
    from evorl_ext.studies.results import Study as Study
    from evorl_ext.studies.results import load_study as load_study
    from evorl_ext.studies.running import study as study
    from evorl_ext.workflows.episodes import run_episodes as run_episodes
    from evorl_ext.workflows.recording import collect as collect

_HOMES = {
    **dict.fromkeys(("train", "resume", "replay", "make_workflow", "last_run"), "api.training"),
    "study": "studies.running",
    **dict.fromkeys(("load_study", "Study"), "studies.results"),
    **dict.fromkeys(("load_run", "Run"), "api.run"),
    "report": "reports.report",
    "load_policy": "storage.policies",
    "Policy": "networks.policy",
    "Scaling": "networks.normalize",
    "load_dataset": "datasets.load",
    "collect": "workflows.recording",
    "Dataset": "datasets.dataset",
    "Batch": "buffers.batch",
    "Rollout": "buffers.rollout",
    "OfflineBuffer": "buffers.offline",
    "ReplayBuffer": "buffers.replay",
    "make_env": "envs.make",
    "Env": "envs.base",
    "HostEnv": "envs.host",
    **dict.fromkeys(("Box", "Discrete", "MultiDiscrete"), "spaces"),
    "run_episodes": "workflows.episodes",
    **dict.fromkeys(("Scheduler", "Scores", "Decision"), "search.scheduler"),
}
__all__ = [*_HOMES, "InputError", "SimulatorError", "DivergedError"]


def __getattr__(name: str) -> Any:
    if name == "agents":
        return import_module(f"{__name__}.agents")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "agents"})
