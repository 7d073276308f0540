"""Several runs side by side. Runs that differ only in their seed form a group."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evorl_ext.config.changes import leaves
from evorl_ext.config.evolution import EvolutionRunConfig
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.errors import InputError
from evorl_ext.reports import figures as draw
from evorl_ext.reports.text import number
from evorl_ext.runs.stats import over_seeds
from evorl_ext.schema import Section
from evorl_ext.storage.history import AXES, History

_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c564b")
# These do not change what a run learns.
_INCIDENTAL = ("seed", "description", "checkpoint.", "log.", "population.devices", "population.layout", "data.path")


@dataclass(frozen=True)
class Group:
    label: str
    settings: dict[str, Any]
    runs: list[History]

    @property
    def scores(self) -> dict[str, list[float | None]]:
        """Each seed's, under the group's label, or for a sweep under a label for each of its settings.

        They are those of the runs that have ended. A seed that was run twice counts once.
        """
        ended = {run.config["seed"]: run for run in self.runs if run.summary or run.collapsed}
        if not (sweeps := [run for run in ended.values() if is_sweep(run)]):
            return {self.label: list(map(score_of, ended.values()))}
        scores: dict[str, list[float | None]] = {}
        for run in sweeps:
            last = np.where(run.metrics.get("within_limits", np.ones(1))[-1] == 1, run.fitness[-1], np.nan)
            for row in (run.summary or {})["table"]:
                setting = ", ".join(f"{name}={number(value)}" for name, value in row["setting"].items())
                label = f"{self.label}: {setting}" if setting else self.label
                scores.setdefault(label, []).extend(last[row["members"]].tolist())
        return scores


def is_sweep(run: History) -> bool:
    """Whether its members are seeds of one or more settings. The best of them would flatter it."""
    rows = (run.summary or {}).get("table") or []
    has_last_round = run.summary is not None and len(run.rounds) > 0 and run.rounds[-1] == run.summary["rounds"]
    return has_last_round and sum(len(row["members"]) for row in rows) > 1


def score_of(run: History) -> float | None:
    """On fresh episodes, or FQE's estimate where there is no environment. A sweep's is that of its best setting."""
    if run.summary is not None and is_sweep(run):
        return run.summary["table"][0]["iqm"]
    if run.summary is None or run.summary.get("within_limits") is False:
        return None
    return run.summary["best_fitness" if run.config["env"] is None else "test_return"]


def _dataset(run: History) -> str | None:
    return run.folder.about().get("data_fingerprint") if run.config.get("data", {}).get("path") else None


def _with_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """An older run's config lacks the keys that were added since."""
    sections = (EvolutionRunConfig if "evolution" in config else PBTRunConfig).model_fields
    defaults = {name: field.default for name, field in sections.items() if isinstance(field.default, Section)}
    return config | {
        name: usual.model_dump(mode="json") | config[name] for name, usual in defaults.items() if name in config
    }


def _task(run: History) -> dict[str, Any]:
    """What must agree for scores to mean the same."""
    config = _with_defaults(run.config)
    wanted = {key: config.get(key) for key in ("objective", "limits")}
    if config["env"] is None:
        estimate = dict(leaves({key: config["fitness"].get(key) for key in ("method", "fqe", "function")}, "fitness."))
        return {"env": None, "dataset": _dataset(run)} | estimate | wanted
    options = config["env_options"]
    backend = options["backend"] or ("generalized" if config["env"].startswith("brax:") else None)
    return (
        {"env": config["env"]}
        | wanted
        | {f"env_options.{k}": v for k, v in (options | {"backend": backend, "inspect_obs": None}).items()}
    )


def grouped(runs: Sequence[History]) -> list[Group]:
    first, seen = runs[0], set()
    by_settings: dict[str, list[History]] = {}
    for run in runs:
        if (place := run.folder.path.resolve()) in seen:
            raise InputError(f"{run.folder.path} is named twice.")
        seen.add(place)
        for key, value in _task(run).items():
            if value != (other := _task(first).get(key)):
                raise InputError(
                    f"{first.folder.path} and {run.folder.path} cannot be compared: {key} is {other} in one and "
                    f"{value} in the other, so their scores mean different things. Report on each alone."
                )
        settings = {key: value for key, value in leaves(_with_defaults(run.config)) if not key.startswith(_INCIDENTAL)}
        settings = {key: value for key, value in settings.items() if value is not None or not key.startswith("agent.")}
        measured = tuple(f"reward.weights.{name}." for name in run.config.get("reward", {}).get("measured", ()))
        settings = {key: value for key, value in settings.items() if not f"{key}.".startswith(measured)}  # by seed
        if run.summary:  # a callback may have ended it early
            settings["evolution.generations" if run.evolves else "pbt.rounds"] = run.summary["rounds"]
        by_settings.setdefault(json.dumps(settings | {"dataset": _dataset(run)}, sort_keys=True), []).append(run)
    return [Group(_letters(i), json.loads(key), members) for i, (key, members) in enumerate(by_settings.items())]


def _letters(index: int) -> str:
    """A to Z, and then AA to ZZ."""
    laps, letter = divmod(index, 26)
    return chr(ord("A") + letter) * (laps + 1)


def differences(groups: Sequence[Group]) -> dict[str, list[Any]]:
    """Each key on which the groups differ, with its value in each."""
    keys = dict.fromkeys(key for group in groups for key in group.settings)
    table = {key: [group.settings.get(key, "") for group in groups] for key in keys}
    return {key: values for key, values in table.items() if any(value != values[0] for value in values)}


def figures(groups: Sequence[Group]) -> dict[str, draw.Figure]:
    begun = [(i, group, run) for i, group in enumerate(groups) for run in group.runs if len(run.fitness)]
    most, axes = 20_000 // max(len(begun), 1), {run.axis for *_, run in begun}
    axis = next((name for name in ("round", "updates") if name in axes), "env_steps")  # one that all runs have

    def curves(values_of: Any, **style: Any) -> list[dict[str, Any]]:
        traces: list[dict[str, Any]] = []
        for i, group, run in begun:
            if (values := values_of(run)) is not None:
                at, first = draw.thinned(len(values), most), all(t["legendgroup"] != group.label for t in traces)
                more = {"legendgroup": group.label, "showlegend": first, "hovertext": draw.safe(run.name)} | style
                traces.append(
                    draw.curve(group.label, replace(run, against=axis).x[at], values[at], _color(i), 1.5, **more)
                )
        return traces

    def schedule(name: str) -> list[dict[str, Any]]:
        def values(run: History) -> np.ndarray | None:
            return run.of_winner(run.hyperparams[name]) if name in run.hyperparams else None

        return curves(values, shape="hv")

    best = curves(lambda run: draw.percentile(run.fitness, 100))
    plots = {"scores": _scores(groups), "fitness": draw.figure("Best fitness of each run", best, AXES[axis], "fitness")}
    for name in dict.fromkeys(name for *_, run in begun for name in run.varied):
        log = any(run.config.get("pbt", {}).get("space", {}).get(name, {}).get("scale") == "log" for *_, run in begun)
        plots[f"hyperparams/{name}"] = draw.figure(name, schedule(name), AXES[axis], type="log" if log else "-")
    return plots


def _color(index: int) -> str:
    return _COLORS[index % len(_COLORS)]


def _scores(groups: Sequence[Group]) -> draw.Figure:
    traces, labels = [], list[str]()
    for index, group in enumerate(groups):
        color = _color(index)
        for label, scores in group.scores.items():
            at, result = len(labels), over_seeds(scores)
            labels.append(draw.safe(label))
            dots: dict[str, Any] = {"mode": "markers", "showlegend": False, "opacity": 0.5}
            traces.append(draw.curve("seeds", np.full(len(scores), at + 0.12), np.array(scores, float), color, **dots))
            if result["low"] is not None:
                middle = result["iqm"]
                bar = {"array": [result["high"] - middle], "arrayminus": [middle - result["low"]], "color": color}
                marker = {"color": color, "size": 11, "symbol": "diamond"}
                more: dict[str, Any] = {"error_y": bar, "marker": marker, "showlegend": False}
                traces.append(draw.curve("IQM", np.array([at]), np.array([middle]), color, **more))
    plot = draw.figure("Each seed's score, with the interquartile mean and its 95% interval", traces, "group", "score")
    plot["layout"]["xaxis"] |= {"tickvals": list(range(len(labels))), "ticktext": labels}
    plot["layout"]["xaxis"]["range"] = [-0.5, len(labels) - 0.5]
    return plot
