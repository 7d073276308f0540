"""A run's results in words, for the terminal, the report and notebooks."""

from collections.abc import Sequence
from typing import Any

from evorl_ext.reporter import baselines_text, members_text
from evorl_ext.reporter import points as points
from evorl_ext.storage.folder import gaps_text

Rows = Sequence[Sequence[str]]
_VERDICTS = {"better": "better than the log.", "unknown": "cannot tell from this data."}


def number(value: Any, digits: int = 4) -> str:
    if value is None:
        return "unset"
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def interval(result: dict[str, Any]) -> str:
    if result["iqm"] is None:
        return "none"
    return "one seed" if result["low"] is None else f"{points(result['low'])} to {points(result['high'])}"


def score_text(mean: float | None, error: float | None, episodes: int, env: str, backend: str | None) -> str:
    if mean is None:
        score = "a non-finite return"
    elif error is None:
        score = points(mean)
    else:
        from scipy.special import stdtrit  # it is slow to import

        margin = float(stdtrit(episodes - 1, 0.975)) * error  # Student's t, as episodes may be few
        score = f"{points(mean)} (95% interval {points(mean - margin)} to {points(mean + margin)})"
    return f"{score} on {episodes:,} fresh episodes of {env}" + (f", {backend} backend" if backend else "")


def normalized_text(result: dict[str, Any]) -> str:
    """A line of its own, or nothing."""
    if result["normalized_score"] is None:
        return ""
    return f"\nNormalised: {result['normalized_score']:.1f}. {result['normalized_score_note']}"


def facts(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """The results of a run that has ended, as (label, text)."""
    rows = []
    if summary.get("learned") is False:
        rows.append(("Result", f"DID NOT LEARN. {summary['learned_note']}"))
    if verdict := summary.get("verdict"):
        rows.append(("Verdict", f"{_VERDICTS[verdict]} {summary['verdict_note']}"))
    rows.append(("Winner", _winner(summary)))
    if summary["env"] is not None:
        keys = ("test_return", "test_standard_error", "test_episodes", "env", "backend")
        rows.append(("Score", score_text(*(summary[key] for key in keys)) + normalized_text(summary)))
    if summary.get("learned") is None and summary.get("learned_note"):
        rows.append(("Unsure", summary["learned_note"]))
    if summary.get("baselines"):
        rows.append(("Beats" if summary["learned"] else "Versus", baselines_text(summary["baselines"])))
    if summary.get("stop_note"):
        rows.append(("Ended", summary["stop_note"]))
    if summary.get("cuts"):
        rows.append(("Cut", cuts_text(summary["cuts"])))
    if summary.get("assessment"):
        rows.append(("Basis", _basis(summary["assessment"])))
    elif summary["fitness_method"] == "fqe":
        estimate = "The fit failed" if summary["best_fitness"] is None else points(summary["best_fitness"])
        rows.append(("FQE", f"{estimate}. {summary['fitness_note']}"))
    if summary["fitness_method"] == "function":
        rows.append(("Own", f"fitness {points(summary['best_fitness'])} by your function, on the draw that chose it"))
    if shown := summary["searched"]:
        rows.append(("Values", "\n".join(f"{name} = {number(summary['hyperparams'][name], 6)}" for name in shown)))
    if summary.get("lost_rounds"):
        rows.append(("Record", gaps_text(summary["lost_rounds"])))
    if summary["divergences"]:
        rows.append(("Broken", f"members diverged {summary['divergences']} time(s); see 'diverged' in metrics.jsonl"))
    unit = "generations" if "strategy" in summary else "rounds"
    time = f"{summary['seconds']:.1f} s for {summary['rounds']:,} {unit}"
    return [*rows, ("Time", f"{time}, of which {summary['compile_seconds']:.1f} s compiling")]


def _winner(summary: dict[str, Any]) -> str:
    member, ranked = summary.get("fittest_member", summary["best_member"]), summary["fitness_method"] != "none"
    winner = f"member {member}" if ranked else f"members were not ranked; member {member} is the default"
    if (round := summary.get("best_round", summary["rounds"])) < summary["rounds"]:
        winner = f"{winner}, as it was in round {round:,}" if round else "the policy that the run started from"
    if "algorithm" in summary["hyperparams"] and "agent" in summary:
        winner += f", by {summary['hyperparams']['algorithm']}"
    if "group" in summary["hyperparams"]:
        winner += f", of group {summary['hyperparams']['group']}"
    if summary.get("playoff"):
        winner += f", from a play-off of {len(summary['playoff'])}"
    if member != summary["best_member"]:
        winner = f"member {summary['best_member']}, the clone. What follows is about {winner}"
    if summary.get("best_is_mean"):
        winner += ", the mean of the search distribution"
    return winner


def _basis(found: dict[str, Any]) -> str:
    def estimate(value: float | None) -> str:
        return "a failed fit" if value is None else f"{value:.3g}"

    def pair(values: dict[str, float | None]) -> str:
        return f"{estimate(values['policy'])} for the policy, {estimate(values['log'])} for the logging controller"

    check, models = found["model_check"], "none for observations of this kind"
    if check:
        error = f"off by {number(check['error'], 2)} of a reading's std after {check['steps']} steps"
        models = f"{pair(found['by_models']) if check['trusted'] else 'not trusted'}; {error}, "
        models += f"where they expect {number(check['expected'], 2)}"
    return (
        f"estimated, not measured, in reward a step over about {found['steps']:,} steps; the log's own is "
        f"{found['logged_reward']:.3g}\nmodels: {models}\nFQE: {pair(found['by_fqe'])}\n"
        f"outside the data: {found['share_outside'] or 0:.1%} of the policy's steps"
    )


def cuts_text(cuts: Sequence[dict[str, Any]]) -> str:
    return "\n".join(f"after round {cut['round']:,}: {members_text(cut['members'])}" for cut in cuts)


def sweep_rows(summary: dict[str, Any]) -> Rows:
    """With a heading; empty unless the run compared seeds or settings."""
    table = summary.get("table") or []
    if sum(row["seeds"] for row in table) < 2:
        return []
    rows = [[*table[0]["setting"], "last fitness (IQM)", "95% interval", "worst", "seeds"]]
    for row in table:
        setting = map(number, row["setting"].values())
        rows.append([*setting, points(row["iqm"]), interval(row), points(row["worst"]), seeds_text(row)])
    return rows


def seeds_text(result: dict[str, Any]) -> str:
    return f"{result['seeds']}" + (f" ({result['failed']} with no score)" if result["failed"] else "")


def summary_text(summary: dict[str, Any]) -> str:
    lines = [f"{label + ':':<7} " + text.replace("\n", "\n" + " " * 8) for label, text in facts(summary)]
    if rows := sweep_rows(summary):
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), ""]
    return "\n".join(lines)
