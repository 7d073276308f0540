"""Reading a dataset, against the library that only reads its file."""

import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from benchmarks.work import Work
from evorl_ext import load_dataset

_LOG: dict[str, Any] = {"columns": {"obs": ["temp_K", "feed (kg/s)", "pressure_Pa"], "action": "valve_pct"}}
_LOG |= {"reward": "-abs(next(temp_K) - 350)", "where": "mode == 'AUTO'"}


def read(rows: int, log: bool, plain: bool = False) -> Work:
    scratch = tempfile.TemporaryDirectory()  # it lasts as long as the work does
    (_write_log if log else _write_d4rl)(Path(scratch.name, "data"), rows)

    def once() -> float:
        path = Path(scratch.name, "data")
        if not plain:
            load_dataset(path, **_LOG if log else {})
        elif log:
            pd.read_csv(path, low_memory=False)
        else:
            with h5py.File(path) as file:
                _ = [array[()] for array in file.values()]
        return rows

    return Work(once)


def _write_d4rl(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for name, width in (("observations", (17,)), ("actions", (6,)), ("rewards", ())):
            file[name] = rng.random((rows, *width), np.float32)
        file["terminals"], file["timeouts"] = np.zeros(rows, bool), np.arange(rows) % 1000 == 999


def _write_log(path: Path, rows: int) -> None:
    """Timestamps, newest first, a mode, three readings that sometimes fail, and a valve."""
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
