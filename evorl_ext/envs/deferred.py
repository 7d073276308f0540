"""Imports a library without the plotting modules that it asks for, which take seconds and which we never call."""

import importlib
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    """Stands for a module until something is asked of it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if isinstance(sys.modules.get(self.__name__), _Deferred):  # the library is being imported: `from x import y`
            return _Deferred(f"{self.__name__}.{name}")
        return getattr(importlib.import_module(self.__name__), name)


def import_deferring(library: str, modules: Sequence[str]) -> ModuleType:
    """Only `library` holds the stand-ins, so any other import of `modules` gets the real ones."""
    absent = [name for name in modules if name.partition(".")[0] not in sys.modules]
    sys.modules.update({name: _Deferred(name) for name in absent})
    try:
        return importlib.import_module(library)
    finally:
        for name in absent:
            del sys.modules[name]
