"""Runs the comparisons, and reports them."""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path
from typing import Any

from benchmarks.comparisons import Comparison, comparisons
from benchmarks.processes import PEERS, Worker, install_peers, machine

_TRIALS = 2


def spread(values: list[float]) -> dict[str, Any]:
    return {"median": statistics.median(values), "least": min(values), "most": max(values), "values": values}


def compare(ours: Worker, rivals: list[Worker], repeats: int) -> dict[str, Any]:
    """The rival's best setting is found first. A ratio is of two turns in a row, so a busy machine slows both."""
    tried = {}
    if len(rivals) > 1:
        trials = [[rival.turn()["rate"] for rival in rivals] for _ in range(_TRIALS)]
        tried = {rival.contender.label: max(own) for rival, *own in zip(rivals, *trials, strict=True)}
    rival = max(rivals, key=lambda rival: tried.get(rival.contender.label, 0))
    sides = {"ours": ours, "rival": rival}
    for side in sides.values():
        side.turn()
    turns = [{name: side.turn() for name, side in sides.items()} for _ in range(repeats)]
    result = {
        name: turns[-1][name] | {"label": side.contender.label, "rate": spread([turn[name]["rate"] for turn in turns])}
        for name, side in sides.items()
    }
    return result | {"ratio": spread([t["ours"]["rate"] / t["rival"]["rate"] for t in turns]), "settings_tried": tried}


def timed_to(score: float, sides: dict[str, Worker], seeds: int, limit: float) -> dict[str, Any]:
    return {"score": score, "limit": limit} | {name: own.seconds_to(score, seeds, limit) for name, own in sides.items()}


def learning_text(result: dict[str, Any]) -> str:
    """Medians, in which a run that never got there counts as the slowest."""
    if (timed := result.get("time_to_score")) is None:
        return ""
    medians = [statistics.median(math.inf if s is None else s for s in timed[side]) for side in ("ours", "rival")]
    times = [f"{own:.1f} s" if math.isfinite(own) else f"over {timed['limit']:g} s" for own in medians]
    return f"{timed['score']:g}: {', '.join(times)}"


def text(name: str, comparison: Comparison, result: dict[str, Any]) -> str:
    lines = ["{}: {}: {median:.2f} times ({least:.2f} to {most:.2f})".format(name, comparison.work, **result["ratio"])]
    for side in (result["ours"], result["rival"]):
        rate = "{median:,.0f} ({least:,.0f} to {most:,.0f})".format(**side["rate"])
        peak = (side["peak_device_bytes"] or side["peak_bytes"]) / 2**20
        costs = f"compiles in {side['compile_seconds']:.1f} s, peak memory {peak:,.0f} MiB"
        lines.append(f"  {side['label']}: {rate} {comparison.unit}; {costs}")
    if timed := learning_text(result):
        lines.append(f"  time to {timed}")
    lines += [f"  tried {label}: {rate:,.0f}" for label, rate in result["settings_tried"].items()]
    return "\n".join(lines)


def table(results: dict[str, Any]) -> str:
    """In Markdown, for the docs."""
    head = "| Work | Ours | Rival, at its best setting | Ratio | Time to a score: ours, the rival's | Compiling |"
    rows = [head, "|---" * 6 + "|"]
    for own in results.values():
        ours, rival = own["ours"], own["rival"]
        cells = [
            own["work"],
            f"{ours['rate']['median']:,.0f} {own['unit']}",
            f"{rival['label']}: {rival['rate']['median']:,.0f}",
            "{median:.2f} ({least:.2f} to {most:.2f})".format(**own["ratio"]),
            learning_text(own),
            f"{ours['compile_seconds']:.0f} s, {rival['compile_seconds']:.0f} s",
        ]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description="Time evorl-ext and its peers in turns.")
    parser.add_argument("--only", nargs="+", choices=list(comparisons(1)), default=list(comparisons(1)))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--turn", type=float, default=2, help="seconds; many short turns suit a noisy machine")
    parser.add_argument("--seeds", type=int, default=3, help="runs that each side is timed to a score; 0 is none")
    parser.add_argument("--limit", type=float, default=180, help="seconds after which such a run is given up")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"), help="where to install the peers")
    parser.add_argument("--installed", action="store_true", help="this Python has the peers, so install nothing")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="race our side as another checkout has it")
    options = parser.parse_args(argv)
    if options.repeats < 5:
        parser.error("--repeats: a spread needs five or more")
    if options.out.exists() or not options.out.parent.is_dir():
        parser.error(f"--out: {options.out} exists already, or its folder does not")

    about: dict[str, Any] = machine() | {"peers": PEERS}
    known = comparisons(about["cores"] if about["platform"] == "cpu" else 1)
    chosen = {name: known[name] for name in options.only}
    if (checkout := options.against) is not None:
        if not (checkout / "scripts" / "benchmarks").is_dir():
            parser.error(f"--against: {checkout} is not a checkout of evorl-ext")
        chosen = {name: own.against(checkout) for name, own in chosen.items()}
    needed = {comparison.rivals[0].module for comparison in chosen.values()} & PEERS.keys()
    if options.installed:
        needed = set()
    pythons = {module: install_peers(options.peers.absolute() / module, PEERS[module]) for module in needed}
    print("jax {versions[jax]} on {device}, {cores} cores. Medians, with their ranges.".format(**about), flush=True)
    results = {}
    for name, comparison in chosen.items():
        workers = [
            Worker(contender, pythons.get(contender.module, sys.executable), about["platform"] != "tpu", options.turn)
            for contender in (comparison.ours, *comparison.rivals)
        ]
        result = compare(workers[0], workers[1:], options.repeats)
        if comparison.score is not None and options.seeds > 0:
            rival = next(own for own in workers if own.contender.label == result["rival"]["label"])
            sides = {"ours": workers[0], "rival": rival}
            result["time_to_score"] = timed_to(comparison.score, sides, options.seeds, options.limit)
        for worker in workers:
            worker.close()
        results[name] = {"work": comparison.work, "unit": comparison.unit} | result
        options.out.write_text(json.dumps({"format_version": 2, **about, "comparisons": results}, indent=2) + "\n")
        print(text(name, comparison, result), flush=True)
    print(f"\n{table(results)}")
    return 0
