"""Reads metrics.jsonl, passing over what is damaged."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

_IN_EVERY_LINE = {"round", "seconds", "fitness", "parent", "diverged", "hyperparams"}


def whole_lines(path: Path) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Each with its text, in rising order of rounds."""
    if not path.exists():
        return
    with path.open("rb") as file:
        last = 0
        for text in file:
            try:
                line = json.loads(text)
            except ValueError:
                continue
            if isinstance(line, dict) and line.keys() >= _IN_EVERY_LINE and line["round"] > last:
                last = line["round"]
                yield line, text


def gaps(recorded: Iterable[int], done: int) -> list[list[int]]:
    """The first and the last of each stretch of rounds, up to `done`, that is not among those `recorded`."""
    found, last = [], 0
    for round in (*(own for own in recorded if own <= done), done + 1):
        found += [[last + 1, round - 1]] if round > last + 1 else []
        last = round
    return found


def gaps_text(missing: list[list[int]]) -> str:
    spans = ", ".join(f"{first:,}" if first == last else f"{first:,} to {last:,}" for first, last in missing[:10])
    return f"metrics.jsonl has lost round(s) {spans}"
