"""Turns an observation's text into numbers. Hashing needs no vocabulary, so a new word changes no shape."""

import functools
import itertools
import re
import zlib
from typing import Any

import numpy as np

SLOTS = 128
# For whoever runs an exported file without this package.
AS_PYTHON = f"""def words(text):
    found = re.findall(r"\\w+", text.lower())
    found += [f"{{first}} {{second}}" for first, second in zip(found, found[1:])]
    return np.bincount([zlib.crc32(word.encode()) % {SLOTS} for word in found], minlength={SLOTS})"""


def encoded(text: Any) -> Any:
    """Of a string, or of a list of them. Numbers are taken to be encoded already."""
    if isinstance(text, str):
        return _counts(str(text))
    if isinstance(text, list | tuple | np.ndarray) and len(text) and all(isinstance(each, str) for each in text):
        return np.stack([_counts(str(each)) for each in text])
    return text


@functools.lru_cache(maxsize=4096)
def _counts(text: str) -> np.ndarray:
    """Each word, and each pair of neighbours, adds 1 to a slot. Pairs tell "red key, blue box" from its reverse."""
    found = re.findall(r"\w+", text.lower())
    found += [" ".join(pair) for pair in itertools.pairwise(found)]
    slots = np.array([zlib.crc32(word.encode(errors="replace")) % SLOTS for word in found], int)
    return np.bincount(slots, minlength=SLOTS).astype(np.float32)
