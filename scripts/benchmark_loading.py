"""Time and peak memory of loading D4RL files with 17 observations and 6 actions.

    python scripts/benchmark_loading.py [ROWS ...] [--next-observations]

Each load runs in a new process, after its imports. Memory is the rise of the peak resident size, on Linux.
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


def measure(path: Path) -> tuple[float, int]:
    before, start = resident("VmRSS"), time.perf_counter()
    load_dataset(path)
    return time.perf_counter() - start, resident("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", type=int, nargs="*", default=[1_000_000, 10_000_000])
    parser.add_argument("--next-observations", action="store_true")
    args = parser.parse_args()
    for rows in args.rows:
        with (
            tempfile.TemporaryDirectory() as scratch,
            multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
        ):
            path = Path(scratch) / "data.hdf5"
            size = write(path, rows, args.next_observations)
            seconds, peaks = zip(*(pool.apply(measure, (path,)) for _ in range(3)), strict=True)
        print(
            f"{rows:>11,} rows: {statistics.median(seconds):.2f} s (median of 3), peak {max(peaks) / 1e6:,.0f} MB, "
            f"{max(peaks) / size:.2f} times the arrays"
        )


if __name__ == "__main__":
    main()
