"""The hard benchmarks: their table, what follows from it, and their curves beside those of other libraries."""

from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np
from matplotlib.figure import Figure

from evorl_ext.reports.text import Rows
from evorl_ext.studies import plots, stats
from results import stored
from results.stored import SET_ASIDE, Result, median_score, runs_of

_LONG, _SHORT, _ALONE, _BY_STEPS = "10 minutes", "5 minutes", "one agent", "100k steps"  # the studies' configs
_OURS = "evorl-ext"


@dataclass(frozen=True)
class Benchmarks:
    results: list[Result]
    peers: list[Result]
    targets: dict[str, float]  # for 10 minutes
    published: dict[str, float]  # after 100,000 steps

    @classmethod
    def read(cls) -> "Benchmarks":
        targets, published = (
            {task: high for task, (_, high) in stored.design(name).reference_scores.items()}
            for name in ("hard", "few-steps")
        )
        names = {task.removesuffix(SET_ASIDE): task for task in targets}
        peers = [result | {"task": names[result["task"]]} for result in stored.results("peers")]
        return cls(stored.results("hard") + stored.results("few-steps"), peers, targets, published)

    def rows(self) -> Rows:
        """Each config's median score, and in brackets its number of seeds."""
        configs = _LONG, _SHORT, _ALONE, _BY_STEPS
        rows = [["Task", "Target", *configs, "Published", "Most steps kept out"]]
        for task, target in self.targets.items():
            by_config = [runs_of(self.results, task, config) for config in configs]
            cells = [f"{median_score(runs):,.0f} ({len(runs)})" if runs else "" for runs in by_config]
            kept_out = [_kept_out(run) for runs in by_config for run in runs]
            published = f"{self.published[task]:,.0f}" if task in self.published else ""
            rows.append([task, f"{target:,.0f}", *cells, published, f"{max(kept_out):.1%}" if kept_out else ""])
        return rows

    def findings(self) -> list[str]:
        """A sentence for each comparison that has results."""
        said = []
        if medians := self._medians(_LONG):
            met = sum(score >= self.targets[task] for task, score in medians.items())
            said.append(f"Ten minutes meet the target on {met} of {len(medians)} tasks.")
        if medians := self._medians(_BY_STEPS):
            share = np.mean([score / self.published[task] for task, score in medians.items()])
            said.append(
                f"100,000 steps give {share:.2f} times the published score, in the mean over {len(medians)} tasks."
            )
        ours, alone = self._medians(_SHORT), self._medians(_ALONE)
        if leads := {task: (ours[task] - score) / abs(score) for task, score in alone.items() if task in ours}:
            least, most = min(leads, key=leads.__getitem__), max(leads, key=leads.__getitem__)
            ends = " to ".join(f"{leads[task]:z.0%} on {task.removesuffix(SET_ASIDE)}" for task in (least, most))
            said.append(
                f"In five minutes, auto leads one agent by {np.mean(list(leads.values())):.0%} in the mean over "
                f"{len(leads)} tasks, and by {np.median(list(leads.values())):z.0%} in the median. "
                f"The lead ranges from {ends}."
            )
        # A run that failed has no score, and so has not learned.
        verdicts = [run.get("learned") if run.get("score") is not None else False for run in self.results]
        said.append(
            f"Of {len(verdicts)} runs, {verdicts.count(False)} did not learn or only stood still, "
            f"and {verdicts.count(None)} had too few episodes to tell."
        )
        return said

    def peer_rows(self) -> Rows:
        rows = [["Task", "Library", "Minutes", "Steps", "Score", "Seconds until auto had that score"]]
        for task in self.targets:
            for peer in (result for result in self.peers if result["task"] == task):
                seconds = self._seconds_to_match(peer)
                spent = f"{peer['seconds'] / 60:.0f}", f"{peer['env_steps']:,}"
                had = f"{seconds:.0f}" if np.isfinite(seconds) else "Not within five minutes"
                rows.append([task, peer["config"], *spent, f"{peer['score']:,.0f}", had])
        return rows

    def peer_findings(self) -> list[str]:
        """Against the better library on each task, if auto had all of their scores."""
        best = {peer["task"]: peer for peer in sorted(self.peers, key=lambda peer: peer["score"])}
        shares = [self._seconds_to_match(peer) / peer["seconds"] for peer in best.values()]
        if not np.isfinite(shares).all():
            return []
        share = geometric_mean(shares)
        return [
            f"Auto had the better library's score in {share:.0%} of its time, in the geometric mean over the tasks."
        ]

    def figure(self) -> Figure:
        """Returns against the clock. A dashed line is a task's target."""
        panels = {
            task: lines for task in self.targets if (lines := _lines(self.results, task, [_LONG, _SHORT, _ALONE]))
        }
        figure = plots.bands(panels, [_LONG, _SHORT, _ALONE], "seconds", "return while training")
        for axes, task in zip(figure.axes, panels, strict=True):
            axes.axhline(self.targets[task], color="gray", linestyle="dashed", linewidth=1)
        return figure

    def peer_figure(self) -> Figure:
        ours = [result | {"config": _OURS} for result in self.results if result["config"] == _SHORT]
        names = [_OURS, *dict.fromkeys(result["config"] for result in self.peers)]
        tasks = [task for task in self.targets if any(result["task"] == task for result in self.peers)]
        panels = {task.removesuffix(SET_ASIDE): _lines(ours + self.peers, task, names) for task in tasks}
        return plots.bands(panels, names, "seconds", "return while training")

    def _seconds_to_match(self, peer: Result) -> float:
        ours = runs_of(self.results, peer["task"], _SHORT)
        return float(np.median([_seconds_until(run["curve"], peer["score"]) for run in ours] or [np.inf]))

    def _medians(self, config: str) -> dict[str, float]:
        return {task: median_score(runs) for task in self.targets if (runs := runs_of(self.results, task, config))}


def _kept_out(run: Result) -> float:
    return run["evaluation_steps"] / (run["evaluation_steps"] + run["env_steps"])


def _seconds_until(curve: list[list[float]], score: float) -> float:
    """A run counts as having a score from when its curve no longer falls below it."""
    since = np.inf
    for seconds, fitness in reversed(curve):
        if fitness < score:
            break
        since = seconds
    return since


def _lines(results: list[Result], task: str, configs: list[str]) -> dict[str, plots.Band]:
    lines = {}
    for config in configs:
        if curves := [run["curve"] for run in runs_of(results, task, config)]:
            seconds = np.array(curves[0])[:, 0]
            by_seed = np.column_stack([np.interp(seconds, *np.transpose(curve)) for curve in curves])
            lines[config] = seconds, stats.interquartile_mean(by_seed[None])
    return lines
