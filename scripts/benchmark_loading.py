"""Time and peak memory of loading D4RL files with 17 observations and 6 actions.

    python scripts/benchmark_loading.py [ROWS ...] [--next-observations] [--touch-first] [--log]

--log loads a plant's CSV instead: timestamps, newest first, a mode, three readings that sometimes fail, and a valve.
Each load runs in a new process, after its imports. Memory is the rise of the peak resident size, on Linux.
A virtual machine may hand its free memory back to its host, which makes the first touch of it slow.
--touch-first writes to that much memory and frees it before each load, so that the loader alone is timed.
"""

import argparse
import multiprocessing
import re
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from evorl_ext import load_dataset

LOG: dict[str, Any] = {"columns": {"obs": ["temp_K", "feed (kg/s)", "pressure_Pa"], "action": "valve_pct"}}
LOG |= {"reward": "-abs(next(temp_K) - 350)", "where": "mode == 'AUTO'"}


def write(path: Path, rows: int, next_observations: bool) -> int:
    """Returns the arrays' bytes."""
    rng = np.random.default_rng(0)
    obs = rng.random((rows + 1, 17), np.float32)
    arrays = {
        "observations": obs[:-1],
        "actions": rng.random((rows, 6), np.float32),
        "rewards": rng.random(rows, np.float32),
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(rows) % 1000 == 999,
    } | ({"next_observations": obs[1:]} if next_observations else {})
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return sum(array.nbytes for array in arrays.values())


def write_log(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    for start in range(0, rows, 10**6):
        count = min(rows - start, 10**6)
        stamps = np.datetime64("2026-01-01T00:00:00") - 60 * np.arange(start, start + count)
        temp, feed, pressure = rng.normal([[350], [10], [101_325]], [[4], [1], [1500]], (3, count))
        table = {
            "timestamp": stamps,
            "mode": np.where(rng.random(count) < 0.01, "MAN", "AUTO"),
            "temp_K": temp.round(2),
        }
        table |= {"feed (kg/s)": np.where(rng.random(count) < 1e-3, "Bad", feed.round(3).astype(str))}
        table |= {"pressure_Pa": pressure.astype(int), "valve_pct": rng.integers(34, 67, count)}
        pd.DataFrame(table).to_csv(path, mode="a", header=not start, index=False)


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(path: Path, touch: int, log: bool) -> tuple[float, int, int]:
    np.ones(touch, np.uint8)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = resident("VmRSS"), time.perf_counter()
    arrays = vars(load_dataset(path, **LOG if log else {})).values()
    return time.perf_counter() - start, resident("VmHWM") - before, sum(getattr(own, "nbytes", 0) for own in arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", type=int, nargs="*", default=[1_000_000, 10_000_000])
    parser.add_argument("--next-observations", action="store_true")
    parser.add_argument("--touch-first", action="store_true")
    parser.add_argument("--log", action="store_true")
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    for rows in args.rows:
        with (
            tempfile.TemporaryDirectory() as scratch,
            multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
        ):
            path = Path(scratch) / "data.hdf5"
            size = 40 * rows if args.log else write(path, rows, args.next_observations)
            if args.log:
                write_log(path, rows)
            given = path, 3 * size * args.touch_first, args.log
            seconds, peaks, loaded = zip(*(pool.apply(measure, given) for _ in range(args.repeats)), strict=True)
            size = loaded[0] if args.log else size
        print(
            f"{rows:>11,} rows: median {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f}), "
            f"peak {max(peaks) / 1e6:,.0f} MB, {max(peaks) / size:.2f} times the arrays"
        )


if __name__ == "__main__":
    main()
