"""One contender's process. Each line of its input asks for seconds of work, or for a score, and is answered in JSON."""

import importlib
import json
import os
import resource
import sys
import time
from typing import Any

import jax

from benchmarks.work import Work, seconds_to

_COMPILING = ("backend_compile_duration", "jaxpr_to_mlir_module_duration")


def turn(work: Work, least_seconds: float, compiles: list[float]) -> dict[str, Any]:
    known = None
    while known != len(compiles):  # a turn in which anything compiled does not count
        known, done, start = len(compiles), 0.0, time.perf_counter()
        while (seconds := time.perf_counter() - start) < least_seconds:
            done += work.once()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    device_peak = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    costs = {"compile_seconds": sum(compiles), "peak_bytes": peak, "peak_device_bytes": device_peak}
    return {"rate": done / seconds, **costs, **work.facts}


def learning(work: Work, score: float, seeds: int, limit: float) -> list[float | None]:
    assert work.learn is not None
    rounds = work.learn(0)
    for _ in range(2):  # these compile: the second may get its state laid out otherwise
        jax.block_until_ready(next(rounds))
    times = []
    for seed in range(1, seeds + 1):
        rounds = work.learn(seed)
        jax.block_until_ready(jax.live_arrays())  # the first state is not timed
        times.append(seconds_to(score, rounds, limit))
    return times


def main(function: str, arguments: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print
    compiles: list[float] = []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith(_COMPILING):
            compiles.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    module, name = function.split(".")
    work = getattr(importlib.import_module(f"benchmarks.{module}"), name)(**json.loads(arguments))
    for asked in map(json.loads, sys.stdin):
        answer = learning(work, **asked) if isinstance(asked, dict) else turn(work, asked, compiles)
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
