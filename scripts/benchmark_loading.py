"""Time and peak memory of loading D4RL files with 17 observations and 6 actions.

    python scripts/benchmark_loading.py [ROWS ...] [--next-observations] [--touch-first]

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

import h5py
import numpy as np

from evorl_ext import load_dataset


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


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(path: Path, touch: int) -> tuple[float, int]:
    np.ones(touch, np.uint8)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = resident("VmRSS"), time.perf_counter()
    load_dataset(path)
    return time.perf_counter() - start, resident("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", type=int, nargs="*", default=[1_000_000, 10_000_000])
    parser.add_argument("--next-observations", action="store_true")
    parser.add_argument("--touch-first", action="store_true")
    args = parser.parse_args()
    for rows in args.rows:
        with (
            tempfile.TemporaryDirectory() as scratch,
            multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
        ):
            path = Path(scratch) / "data.hdf5"
            size = write(path, rows, args.next_observations)
            seconds, peaks = zip(
                *(pool.apply(measure, (path, 3 * size * args.touch_first)) for _ in range(7)), strict=True
            )
        print(
            f"{rows:>11,} rows: median {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f}), "
            f"peak {max(peaks) / 1e6:,.0f} MB, {max(peaks) / size:.2f} times the arrays"
        )


if __name__ == "__main__":
    main()
