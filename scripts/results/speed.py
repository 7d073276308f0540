"""The tables of speed, from the file that `scripts/benchmark` wrote."""

import json
from pathlib import Path
from typing import Any

from evorl_ext.reports.text import Rows

_FILE = Path(__file__).parents[1] / "benchmarks" / "results.json"
_LIBRARIES = "evorl", "rejax", "evosax", "sb3"  # with which the names of their comparisons begin


def _comparisons() -> dict[str, Any]:
    return json.loads(_FILE.read_bytes())["comparisons"]


def _rates(result: dict[str, Any]) -> list[str]:
    ours, rival = (result[side] for side in ("ours", "rival"))
    return [
        result["work"],
        f"{ours['label']}: {ours['rate']['median']:,.0f} {result['unit']}",
        f"{rival['label']}: {rival['rate']['median']:,.0f}",
        "{median:.2f} ({least:.2f} to {most:.2f})".format(**result["ratio"]),
    ]


def _memory(result: dict[str, Any]) -> str:
    return ", ".join(f"{result[side]['peak_bytes'] / 2**20:,.0f}" for side in ("ours", "rival"))


def against_peers() -> Rows:
    rows = [["Work", "Ours", "The rival, at its best setting", "Ratio", "Compiling, s", "Memory, MiB"]]
    for name, result in _comparisons().items():
        if name.startswith(_LIBRARIES):
            compiling = ", ".join(f"{result[side]['compile_seconds']:.0f}" for side in ("ours", "rival"))
            rows.append([*_rates(result), compiling, _memory(result)])
    return rows


def against_settings() -> Rows:
    own = (result for name, result in _comparisons().items() if not name.startswith((*_LIBRARIES, "loading")))
    return [["Work", "This", "Against", "Ratio"], *map(_rates, own)]


def loading() -> Rows:
    files = (result for name, result in _comparisons().items() if name.startswith("loading"))
    return [
        ["File", "Ours", "The library alone", "Ratio", "Memory, MiB"],
        *([*_rates(one), _memory(one)] for one in files),
    ]
