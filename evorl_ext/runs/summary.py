"""A finished run's summary: what it cost, whether its winner learned anything, and if not, why that is likely."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import jax
import numpy as np

from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.datasets.options import REFERENCE_SCORES
from evorl_ext.envs.simulator import Simulator
from evorl_ext.reporter import BASELINES, points
from evorl_ext.runs.limits import is_within
from evorl_ext.runs.results import Finalists, Results
from evorl_ext.runs.scorer import described
from evorl_ext.storage.folder import FORMAT_VERSION, plain
from evorl_ext.version import __version__
from evorl_ext.workflows.baselines import Baselines, Returns, with_more_episodes
from evorl_ext.workflows.keys import Stream

_FEW, _MORE = 5, 10  # episodes of a baseline: below the first, it may play up to the second again
_KEPT_OUT = 0.1  # of all steps, at most
_RISING = 0.1  # of the range of the rounds' best fitness
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "gymnax", "brax", "mujoco", "evosax", "orbax-checkpoint")


def summarize(results: Results, finalists: Finalists, rounds: int, lines: Iterator[dict[str, Any]]) -> dict[str, Any]:
    """Scores the winner, and describes the finished run."""
    config, experiment, population = results.clock.config, results.experiment, results.experiment.workflow.population
    test, played = {}, finalists.test
    if results.scorer is not None:
        played = played or results.scorer.play(finalists.policies.winner)
        test = described(played, config.at_most)
    baselines = experiment.baselines
    if baselines is not None and experiment.simulator is not None:
        evaluated = _evaluation_steps(results, finalists.summary, test, baselines)
        room = room_for_baselines(config, finalists.summary["env_steps"], evaluated)
        baselines = sure_baselines(config, experiment.simulator, baselines, test, room)
    summary = {
        "format_version": FORMAT_VERSION,
        "best_member": finalists.policies.best_member,
        "test_return": test.get("mean_return"),
        "test_standard_error": test.get("standard_error"),
        "test_episodes": test.get("episodes", 0),
        "test_steps": test.get("steps", 0),
        **normalized(config, test.get("mean_return")),
        **verdict(config, test, baselines, experiment.data_returns, lines),
        "verdict": None,
        **finalists.summary,
        "evaluation_steps": _evaluation_steps(results, finalists.summary, test, baselines),
        "rounds": rounds,
        "compile_seconds": round(results.compiler.seconds, 3),
        "env": config.env,
        "backend": experiment.simulator.backend if experiment.simulator else None,
        "layout": population.layout,
        "devices": [f"{device.device_kind}:{device.id}" for device in population.mesh.devices.flat],
        "processes": len({device.process_index for device in population.mesh.devices.flat}),
        "versions": versions(),
    }
    if "success_rate" in test:
        summary["success_rate"] = test["success_rate"]
    if config.objective:
        summary["objective"] = config.objective
    if "limits" in test:
        summary |= {"limits": test["limits"], "within_limits": is_within(test)}
    if played is not None and experiment.compared is not None:
        summary["baselines"]["controller"] = described(experiment.compared, config.at_most)
        summary["comparison"] = {"name": config.compare_with} | difference(played.returns, experiment.compared.returns)
    return summary


def difference(ours: np.ndarray, theirs: np.ndarray) -> dict[str, Any]:
    """The mean gain over `theirs` on the episodes that both played, and its 95% interval by Student's t."""
    from scipy.special import stdtrit  # it is slow to import

    gain = Returns.of(ours[: len(theirs)] - theirs)
    margin = stdtrit(gain.episodes - 1, 0.975) * gain.error
    return plain({"mean": gain.mean, "low": gain.mean - margin, "high": gain.mean + margin, "episodes": gain.episodes})


def versions() -> dict[str, str]:
    found = {"evorl_ext": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):  # the physics engines are extras
            found[name] = version(name)
    return found


def sure_baselines(
    config: RunConfig, simulator: Simulator, baselines: Baselines, test: dict[str, Any], room: float
) -> Baselines:
    """Those on whose few episodes the verdict hangs play more, in at most `room` steps."""
    names = _too_few(baselines, test)
    if not names:
        return baselines
    count = int(min(room / len(names) / simulator.max_steps, _MORE))
    if count < 1:
        return baselines
    key = Stream.TEST.key(jax.random.key(config.seed), 1)  # their first episodes were those of round 0
    for name in names:
        baselines = with_more_episodes(simulator, baselines, name, key, count)
    return baselines


def room_for_baselines(config: RunConfig, training_steps: int | None, evaluation_steps: int | None) -> float:
    """In steps. A budget of steps has none left, and a run that scores as it trains keeps few out of its buffer."""
    if config.budget.env_steps:
        return 0
    if not config.fitness.in_training or training_steps is None or evaluation_steps is None:
        return np.inf
    return training_steps * _KEPT_OUT / (1 - _KEPT_OUT) - evaluation_steps


def _too_few(baselines: Baselines, test: dict[str, Any]) -> list[str]:
    """The baselines whose own noise leaves the only doubt, as the winner is clearly ahead of their means."""
    if (mean := test["mean_return"]) is None or mean < baselines.beyond_constant:
        return []
    error, blind = test["standard_error"] or 0.0, baselines.bars
    if not all(mean - 2 * error > returns.mean for returns in blind.values()):
        return []
    std = error * test["episodes"] ** 0.5
    unbeaten = [name for name, returns in blind.items() if mean <= returns.bar(test["episodes"], std)]
    return unbeaten if all(blind[name].episodes < _FEW for name in unbeaten) else []


def _evaluation_steps(
    results: Results, summary: dict[str, Any], test: dict[str, Any], baselines: Baselines | None
) -> int | None:
    """All that were not for training; None if the record of some is lost."""
    if summary["fitness_steps"] is None:
        return None
    closing = sum(played.get("steps", 0) for played in (test, *summary.get("playoff", ())))
    closing += summary.get("failed_test_steps", 0)
    if (compared := results.experiment.compared) is not None:
        closing += int(compared.lengths.sum())
    return summary["fitness_steps"] + results.clock.confirmation_steps + closing + (baselines.steps if baselines else 0)


def normalized(config: RunConfig, mean_return: float | None) -> dict[str, Any]:
    reference = config.data.reference_scores if isinstance(config, PBTRunConfig) else None
    if reference is None or mean_return is None or config.objective:
        return {"normalized_score": None, "normalized_score_note": None}
    low, high = REFERENCE_SCORES[reference] if isinstance(reference, str) else reference
    note = f"0 is a return of {low:.6g}, and 100 is {high:.6g}."
    if isinstance(reference, str):
        note += f" These hold for D4RL's own simulator, not {config.env}, so published scores are not comparable."
    else:
        note += " These hold only for the simulator and version that they were measured in."
    return {"normalized_score": 100 * (mean_return - low) / (high - low), "normalized_score_note": note}


def stored_baselines(baselines: Baselines, data_returns: np.ndarray) -> dict[str, Any]:
    """As summary.json has them."""
    named = {"random": baselines.random, "constant": baselines.constant}
    named |= {"dataset": Returns.of(data_returns)} if len(data_returns) else {}
    stored: dict[str, Any] = {
        name: {"mean_return": returns.mean, "standard_error": returns.error, "episodes": returns.episodes}
        for name, returns in named.items()
    }
    for name in baselines.outside:
        stored[name]["within_limits"] = False
    stored["constant"]["action"] = baselines.action
    return plain(stored)


def simulator_fault(baselines: Baselines | None) -> str | None:
    if baselines is None or not baselines.broken:
        return None
    share = f"{baselines.broken:.0%}" if baselines.broken >= 0.01 else "under 1%"
    return (
        f"The environment gives a reward or an observation that is NaN or infinite, in {share} of the "
        "episodes that were played with random and constant actions. Mend the environment, or end its episodes before "
        "that."
    )


def verdict(
    config: RunConfig,
    test: dict[str, Any],
    baselines: Baselines | None,
    data_returns: np.ndarray,
    lines: Iterator[dict[str, Any]],
) -> dict[str, Any]:
    """The winner must clearly beat a random policy and a constant action, and at least equal the dataset's mean."""
    if baselines is None:
        return {"learned": None, "learned_note": None, "baselines": None}
    stored, mean, note = stored_baselines(baselines, data_returns), test["mean_return"], None
    if mean is None:
        note = "The winner's return is not finite: the simulator gave NaN or infinity in a test episode."
    elif _too_few(baselines, test):
        note = "The winner is ahead of the baselines, but they played too few episodes to be sure of that."
        return {"learned": None, "learned_note": note, "baselines": stored}
    else:
        std = np.nan if test["standard_error"] is None else test["standard_error"] * test["episodes"] ** 0.5
        blind = baselines.bars
        unbeaten = [name for name, returns in blind.items() if mean <= returns.bar(test["episodes"], std)]
        per_step = mean * test["episodes"] / test["steps"]
        if not unbeaten and baselines.constant.mean > 0 and mean < baselines.beyond_constant:
            unbeaten = ["constant"]
        if unbeaten:
            name = max(unbeaten, key=lambda name: blind[name].mean)
            note = f"{_scores(mean, 'does not clearly beat', name, stored)} {_cause(config, baselines, lines)}"
        elif baselines.only_survives(per_step):
            note = (
                f"The winner's {points(mean)} is {per_step:.3g} a step, and merely staying alive pays "
                f"{baselines.survival_reward:.3g}, so it probably stands still. That is a common local optimum: "
                f"{_longer(config)}, or try another seed."
            )
        elif len(data_returns) and mean < data_returns.mean(dtype=np.float64):
            note = (
                f"{_scores(mean, 'beats acting blindly, but not', 'dataset', stored)} If the data is an expert's, "
                f"there may be little to gain. Otherwise, {_longer(config)}, and check that env is the data's own."
            )
    return {"learned": note is None, "learned_note": note, "baselines": stored}


def _scores(mean: float, verb: str, name: str, stored: dict[str, Any]) -> str:
    return f"The winner's {points(mean)} {verb} {BASELINES[name]}, at {points(stored[name]['mean_return'])}."


def _longer(config: RunConfig) -> str:
    return f"resume with a larger {' and '.join(f'budget.{key}' for key in config.budget.limits) or config.ROUNDS_KEY}"


def _cause(config: RunConfig, baselines: Baselines, lines: Iterator[dict[str, Any]]) -> str:
    best = np.array([max((score for score in line["fitness"] if score is not None), default=np.nan) for line in lines])
    best = best[np.isfinite(best)]
    third = len(best) // 3
    is_planned_or_users = config.is_race or (isinstance(config, PBTRunConfig) and config.pbt.scheduler)
    try_auto = "" if is_planned_or_users else " The preset auto adapts its settings to the task."
    forgets = isinstance(config, PBTRunConfig) and getattr(config.agent, "memory", "none") == "none"
    memory = " If the policy must remember what it saw, try auto with agent.memory=gru." if forgets else ""
    if fault := simulator_fault(baselines):
        return fault
    if config.fitness.function is not None:
        return "Members were ranked by fitness.function, which may not follow the return."
    if not third or best[-third:].mean() - best[-2 * third : -third].mean() > _RISING * np.ptp(best) > 0:
        return f"The run was short, or its fitness was still rising: {_longer(config)}.{try_auto}"
    if not config.gathers:
        return (
            "The data may not show how to do better: it may be too little, or miss the states that matter. "
            f"Add more varied data, check that env is the data's own, or {_longer(config)}.{try_auto}"
        )
    if config.limits:
        return f"A limit may leave no room to do better. The report shows what each costs; or {_longer(config)}."
    if config.objective and not config.reward.terms:
        return "Members learn from the task's own reward, which may not lead to the objective. Give reward.terms."
    if baselines.is_sparse:
        return (
            "The reward is probably sparse, and exploration did not reach it often enough. Add a reward for progress, "
            f"start some episodes nearer the goal, or {_longer(config)}.{try_auto}"
        )
    return (
        "Fitness has stopped rising. Check that the observations show what the reward depends on, and that actions "
        f"affect it; acting blindly may also be as good as can be done.{memory}{try_auto}"
    )
