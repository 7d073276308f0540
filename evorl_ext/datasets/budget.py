"""Refuses data that cannot be read: from its declared size if it is too large, and in one way if it is damaged."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

from evorl_ext.errors import InputError

MAX_BYTES = 32 * 2**30  # as float32. With an observation, an action and a reward, rows stay within 32 bits.
WORKING_COPIES = 4  # the arrays, their transitions and the training table, while all are alive


def free_memory() -> int:
    """The bytes that this process can still take, within any limit of its container or its own."""
    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # no container, or a limit of "max"
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss)
    with contextlib.suppress(AttributeError):  # a system with no such limits
        process = psutil.Process()
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free = min(free, cap - process.memory_info().vms)
    return free


class Budget:
    """Counts the bytes of one dataset as its parts are declared."""

    def __init__(self) -> None:
        self._free, self._claimed = free_memory(), 0

    def claim(self, what: str, size: int) -> None:
        """Counts `size` more bytes. Raises `InputError`, naming `what`, if they are too many."""
        self._claimed += size
        total = f"{what} would bring the data to {self._claimed / 2**30:,.1f} GiB"
        if self._claimed > MAX_BYTES:
            raise InputError(f"{total}, past the limit of {MAX_BYTES // 2**30} GiB. Use a part of the dataset.")
        if WORKING_COPIES * self._claimed > self._free:
            raise InputError(
                f"{total}. Training needs {WORKING_COPIES} times that, and {self._free / 2**30:,.1f} GiB of memory "
                "is free. Use a part of the dataset, or a larger machine."
            )


@contextlib.contextmanager
def refusing_damage(what: str, *signs: type[Exception]) -> Iterator[None]:
    """Turns the errors by which a parser shows that `what` is damaged into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except signs as error:
        problem = f"{type(error).__name__}: {error}"
        raise InputError(f"{what} is cut off or damaged; get a whole copy. Reading it gave {problem}") from None
