"""A benchmark's figures in Markdown, for the terminal and the docs."""

from collections.abc import Sequence
from typing import Any

from evorl_ext.reporter import points

Figures = dict[str, Any]


def failures(figures: Figures) -> list[str]:
    """The checks that gave a wrong result."""
    wrong = [check["name"] for check in figures["records"] + figures["forms"] if not check["passed"]]
    return wrong + [f"auto {race['name']}" for race in figures["races"] if not race["learned"]]


def markdown(figures: Figures) -> str:
    parts = [_about(figures), _costs(figures["costs"]), _forms(figures["forms"]), _checks(figures)]
    return "\n\n".join(part for part in parts if part)


def _about(figures: Figures) -> str:
    machine = figures["machine"]
    hardware = f"{machine['devices']} x {machine['device']}"
    if machine["platform"] == "cpu":
        hardware = f"{machine['cores']} core(s) of {machine['device']}"
    code = f"jax {machine['versions']['jax']} and commit {machine['commit'] or 'unknown'}"
    ending = "" if figures["finished"] else " The run did not finish."
    return f"Measured on {hardware}, with {code}, in {figures['seconds']:.0f} s.{ending}"


def _costs(costs: list[Figures]) -> str:
    rows = []
    for name in dict.fromkeys(figure["name"] for figure in costs):
        own = sorted((figure for figure in costs if figure["name"] == name), key=lambda figure: figure["members"])
        least = next((figure["round_seconds"] for figure in own if "skipped" not in figure), None)
        for figure in own:
            cells = [figure.get("skipped", ""), "", "", ""]
            if "skipped" not in figure:
                seconds, rate = figure["round_seconds"], f"{figure['rate']:,.0f} {figure['unit']}"
                cells = [f"{seconds:.3g} s", f"{seconds / least:.1f}", rate, f"{figure['compile_seconds']:.0f} s"]
            rows.append([name, str(figure["members"]), *cells])
    return _table(["Work", "Members", "A round", "Times the smallest", "All members together", "Compiling"], rows)


def _forms(forms: list[Figures]) -> str:
    rows = [[form["name"], f"{form['speedup']:.2f}", f"{form['error']:.0e}"] for form in forms]
    return _table(["Form tuned for a CPU", "Times as fast as the plain one", "Error"], rows)


def _checks(figures: Figures) -> str:
    lines = []
    if records := figures["records"]:
        largest = max(record["error"] for record in records)
        lines.append(f"- The largest error in {len(records)} reference records is {largest:.0e}.")
    for race in figures["races"]:
        took = f"{race['seconds']:.0f} s, of which {race['compile_seconds']:.0f} s went on compiling"
        lines.append(f"- `auto {race['name']}` scored {points(race['test_return'])} in {took}.")
    if wrong := failures(figures):
        lines.append(f"- FAILED: {', '.join(wrong)}.")
    return "\n".join(lines)


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
