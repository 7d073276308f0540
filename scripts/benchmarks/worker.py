"""One contender's process: it compiles, then works for the seconds in each line of its input, and answers in JSON."""

import importlib
import json
import os
import resource
import sys
import time
from typing import Any

import jax

_COMPILING = ("backend_compile_duration", "jaxpr_to_mlir_module_duration")


def main(function: str, arguments: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print
    compiles: list[float] = []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith(_COMPILING):
            compiles.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    module, name = function.split(".")
    work, facts = getattr(importlib.import_module(f"benchmarks.{module}"), name)(**json.loads(arguments))
    for asked in sys.stdin:
        known = None
        while known != len(compiles):  # a turn in which anything compiled does not count
            known, done, start = len(compiles), 0.0, time.perf_counter()
            while (seconds := time.perf_counter() - start) < float(asked):
                done += work()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        device_peak = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
        costs = {"compile_seconds": sum(compiles), "peak_bytes": peak, "peak_device_bytes": device_peak}
        print(json.dumps({"rate": done / seconds, **costs, **facts}), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
