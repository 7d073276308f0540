"""What a study keeps of a finished run: its result.json."""

from typing import Any

import numpy as np

from evorl_ext import plugins
from evorl_ext.envs.host import closing_simulators
from evorl_ext.reporter import Reporter
from evorl_ext.storage.folder import RunFolder, plain
from evorl_ext.storage.history import History
from evorl_ext.storage.trust import opening
from evorl_ext.studies.design import Cell
from evorl_ext.version import commit

_OTHER_SEED = 2**30  # flips a bit of the run's seed, so that none of its own episodes is played again


def result_of(cell: Cell, folder: RunFolder, test_episodes: int | None) -> dict[str, Any]:
    """With no simulator, the score is the fitness that chose the winner."""
    history = History.read(folder)
    summary = history.summary or {}
    test: dict[str, Any]
    if history.config["env"] is None:
        test = summary | {"mean_return": summary.get("best_fitness")}
    elif test_episodes and summary:
        test = _played_again(cell, folder, test_episodes)
    else:
        test = summary | {"mean_return": summary.get("test_return")}

    is_within = history.metrics.get("within_limits", np.ones(1)) == 1
    fitness = np.fmax.reduce(np.where(is_within, history.fitness, np.nan), axis=1)
    spent = {name: getattr(history, name) for name in ("env_steps", "updates", "seconds")}
    result = {
        "score": None if summary.get("within_limits") is False else test["mean_return"],
        "success_rate": test.get("success_rate"),
        "costs": {name: limit["value"] for name, limit in test.get("limits", {}).items()},
        "test_episodes": test_episodes,
        "random": ((summary.get("baselines") or {}).get("random") or {}).get("mean_return"),
        **{key: summary.get(key) for key in ("learned", "evaluation_steps", *spent)},
        "commit": commit(),
        "curve": {"round": history.rounds, **spent, "fitness": fitness},
    }
    return plain(result)


@closing_simulators()
def _played_again(cell: Cell, folder: RunFolder, episodes: int) -> dict[str, Any]:
    from evorl_ext.runs.saved_policy import score_winner  # it imports JAX

    with opening(folder.path, None, Reporter().note, plugins.names_in(cell.layers)):
        return score_winner(folder, episodes, cell.seed ^ _OTHER_SEED)
