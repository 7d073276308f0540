"""Opens a dataset, telling its format from its content."""

import os
from pathlib import Path

from evorl_ext.data import d3rlpy, d4rl
from evorl_ext.data.columns import open_hdf5
from evorl_ext.data.dataset import Dataset
from evorl_ext.errors import InputError


def load_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Read a D4RL or d3rlpy 1.x HDF5 file. Raises `InputError`, naming the file, if it is unusable."""
    file = Path(path).expanduser()
    try:
        if not file.exists():
            raise InputError("there is no such file.")
        if file.is_dir():
            raise InputError("this is a folder. Name the HDF5 file itself.")
        if file.stat().st_size == 0:
            raise InputError("the file is empty.")
        with open_hdf5(file) as columns:
            return (d3rlpy if d3rlpy.matches(columns) else d4rl).read(columns)
    except (InputError, OSError) as error:
        raise InputError(f"Dataset {file}: {error}") from None
