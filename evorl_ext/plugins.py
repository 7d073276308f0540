"""A user's own classes, which a config names as `python:module.Class`."""

import pkgutil

from evorl_ext.errors import InputError

PREFIX = "python:"
_GIVEN: dict[str, type] = {}  # for classes that cannot be imported, such as those defined in a function


def name_of(cls: type) -> str:
    name = f"{PREFIX}{cls.__module__}.{cls.__qualname__}"
    while "<locals>" in name and _GIVEN.get(name, cls) is not cls:  # another class from the same function
        name += "_"
    _GIVEN[name] = cls
    return name


def find(name: str, key: str) -> type:
    """It is only looked up: the caller checks what kind of class it is before calling it."""
    try:
        found = pkgutil.resolve_name(name.removeprefix(PREFIX))
    except (ImportError, AttributeError, ValueError) as error:
        if name not in _GIVEN:
            raise InputError(
                f"{key}: cannot find {name} ({error}). Define it in a module on PYTHONPATH, or in this program."
            ) from None
        found = _GIVEN[name]
    if not isinstance(found, type):
        raise InputError(f"{key}: {name} is not a class.")
    return found
