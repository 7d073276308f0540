"""A run's results in words, for the terminal, the report and notebooks."""

from collections.abc import Sequence
from typing import Any

from evorl_ext.plugins import PREFIX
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
    rows, has_no_winner = [], summary.get("within_limits") is False
    if has_no_winner:
        rows.append(("Result", f"NO MEMBER IS WITHIN THE LIMITS. {_why_outside(summary['limits'])}"))
    elif summary.get("learned") is False:
        rows.append(("Result", f"DID NOT LEARN. {summary['learned_note']}"))
    if verdict := summary.get("verdict"):
        note = (
            summary["verdict_note"].replace("The winner is", "The closest is")
            if has_no_winner
            else summary["verdict_note"]
        )
        rows.append(("Verdict", f"{_VERDICTS[verdict]} {note}"))
    rows.append(("Closest" if has_no_winner else "Winner", _winner(summary)))
    if summary["env"] is not None:
        keys = ("test_return", "test_standard_error", "test_episodes", "env", "backend")
        unit = f"\nin the objective: {summary['objective']}" if "objective" in summary else normalized_text(summary)
        rows.append(("Score", score_text(*(summary[key] for key in keys)) + unit))
    if "success_rate" in summary:
        rows.append(("Success", f"in {summary['success_rate']:.0%} of those episodes"))
    if "limits" in summary:
        rows.append(("Limits", limits_text(summary["limits"])))
    if summary.get("learned") is None and summary.get("learned_note") and not has_no_winner:
        rows.append(("Unsure", summary["learned_note"]))
    if summary.get("baselines"):
        blind = {name: played for name, played in summary["baselines"].items() if name != "controller"}
        beats_all = summary["learned"] and not any("within_limits" in played for played in blind.values())
        rows.append(("Beats" if beats_all else "Versus", baselines_text(blind)))
    if "comparison" in summary:
        rows.append(("Yours", comparison_text(summary["comparison"], summary["baselines"]["controller"])))
    if len(summary.get("front", ())) > 1:
        rows.append(("Front", "\n".join(map(_point_text, summary["front"]))))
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


def limits_text(limits: dict[str, Any]) -> str:
    lines = []
    for name, limit in limits.items():
        value, at_most = points(limit["value"]), f"{limit['at_most']:g}"
        if limit["met"] is None:
            logged = f"the log's own is {points(limit['logged'])}"
            lines.append(f"{name} is unknown: estimated at {value} an episode, of at most {at_most}; {logged}")
        else:
            bound = f"up to {points(limit['upper_bound'])} with its margin"
            lines.append(f"{name} is {_verdict(limit)}: {value} an episode, {bound}, of at most {at_most}")
    return "\n".join(lines)


def _verdict(limit: dict[str, Any]) -> str:
    if limit["met"]:
        return "met"
    return "not confirmed" if limit["value"] is not None and limit["value"] <= limit["at_most"] else "EXCEEDED"


def _why_outside(limits: dict[str, Any]) -> str:
    if any(limit["met"] is None for limit in limits.values()):
        return "That is by estimates from the data, which may not show how to keep to them."
    if "EXCEEDED" not in map(_verdict, limits.values()):
        return "The closest is within them in the mean, but not with its margin. Raise fitness.test_episodes."
    return "Resume with a larger budget, or train again with a looser limit."


def comparison_text(gain: dict[str, Any], controller: dict[str, Any]) -> str:
    """Of the policy against the user's controller."""
    costs = "".join(
        f", {name} {points(limit['value'])} of {limit['at_most']:g}"
        for name, limit in controller.get("limits", {}).items()
    )
    verdict = "cannot be told from it"
    if gain["low"] is not None and (gain["low"] > 0 or gain["high"] < 0):
        verdict = "is better" if gain["low"] > 0 else "is worse"
    return (
        f"{gain['name'].removeprefix(PREFIX)} scores {points(controller['mean_return'])}{costs}\n"
        f"the policy {verdict}: {_gain_text(gain)} on the same {gain['episodes']:,} episodes"
    )


def _gain_text(gain: dict[str, Any]) -> str:
    sign = "+" if (gain["mean"] or 0) > 0 else ""
    return f"{sign}{points(gain['mean'])} (95% interval {points(gain['low'])} to {points(gain['high'])})"


def _point_text(point: dict[str, Any]) -> str:
    costs = ", ".join(f"{name} {points(cost)}" for name, cost in point["costs"].items())
    if not point["episodes"]:
        return f"member {point['member']}: an estimated discounted return of {points(point['mean_return'])}, at {costs}"
    return f"member {point['member']} scores {points(point['mean_return'])} at {costs}, in {point['episodes']} episodes"


def evaluation_text(result: dict[str, Any]) -> str:
    """What `evaluate` prints."""
    score = score_text(*(result[key] for key in ("mean_return", "standard_error", "episodes", "env", "backend")))
    lines = [f"Member {result['member']} scores {score}.{normalized_text(result)}"]
    if "success_rate" in result:
        lines.append(f"It succeeds in {result['success_rate']:.0%} of them.")
    if "limits" in result:
        lines.append(limits_text(result["limits"]))
    if "comparison" in result:
        lines.append(comparison_text(result["comparison"], result["controller"]))
    if "randomized" not in result:
        return "\n".join(lines)
    rows = [["parameter", "value", "score", *result.get("limits", ())]]
    rows[0] += ["gain over yours"] if "comparison" in result else []
    for row in result["randomized"]:
        cells = [row["parameter"], f"{row['value']:g}", points(row["mean_return"])]
        cells += [f"{points(limit['value'])} ({_verdict(limit)})" for limit in row.get("limits", {}).values()]
        rows.append([*cells, _gain_text(row["comparison"])] if "comparison" in row else cells)
    worst = result["worst"]
    last = f"The worst case is {worst['parameter']} at {worst['value']:g}, which scores {points(worst['mean_return'])}."
    if exceeded := [name for name, limit in worst.get("limits", {}).items() if _verdict(limit) == "EXCEEDED"]:
        last += f" It is the furthest outside the limits: it exceeds {' and '.join(exceeded)}."
    return "\n".join([*lines, "", *_aligned(rows), "", last])


def _aligned(rows: Rows) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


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
        lines += ["", *_aligned(rows), ""]
    return "\n".join(lines)
