"""What checkpoints cost in a run of 1,000 rounds, and whether its memory grows.

    python scripts/check_long_run.py [key=value ...]

Two runs differ by more than checkpoints cost, so each save is timed instead. The background writes are counted as if
training stood still for them, which makes the share an upper bound. The exit status is 1 above 3%, or if the peak
memory after round 1,000 is over 10% above that after round 100.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import psutil

from evorl_ext.api.training import train_with
from evorl_ext.reporter import Reporter
from evorl_ext.runs.loop import Loop
from evorl_ext.storage.checkpoints import Saver

RUN = ["pbt.rounds=1000", "online.buffer_size=100000"]  # full after 59 rounds


class Memory(Reporter):
    def __init__(self) -> None:
        self.peak: dict[int, float] = {}

    def round(self, line: dict[str, Any]) -> None:
        if line["round"] in (100, 500, 1000):
            self.peak[line["round"]] = peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            held = psutil.Process().memory_info().rss / 2**20
            print(f"after round {line['round']}: peak {peak:.0f} MiB, held {held:.0f} MiB", flush=True)


def timed(function: Callable[..., Any], seconds: list[float]) -> Callable[..., Any]:
    def wrapper(*args: Any) -> Any:
        start = time.perf_counter()
        result = function(*args)
        seconds.append(time.perf_counter() - start)
        return result

    return wrapper


def main() -> int:
    copying, writing, memory = list[float](), list[float](), Memory()
    with (
        tempfile.TemporaryDirectory() as out,
        patch.object(Loop, "_copied", timed(Loop._copied, copying)),
        patch.object(Saver, "_write", timed(Saver._write, writing)),
    ):
        seconds = train_with(memory, "pbt-sac-pendulum", [*RUN, *sys.argv[1:]], out).summary["seconds"]
    share, growth = (sum(copying) + sum(writing)) / seconds, memory.peak[1000] / memory.peak[100] - 1
    print(f"{len(writing)} checkpoints in {seconds:.0f} s: {sum(copying):.2f} s copying, {sum(writing):.2f} s writing")
    print(f"checkpoints cost at most {share:.2%}; the peak grew by {growth:.1%}")
    return int(share >= 0.03 or growth > 0.1)


if __name__ == "__main__":
    sys.exit(main())
