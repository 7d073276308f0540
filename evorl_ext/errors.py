"""The errors that a user is expected to meet."""

import difflib
import importlib
import re
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

ON_COMMAND_LINE = ContextVar("on_command_line", default=False)
BUCKET = re.compile(r"gs:/+([^/].*)")  # `pathlib` may have dropped a slash


class InputError(ValueError):
    """Bad input. The message names the key, file or row, and the mend."""


class SimulatorError(InputError):
    """A simulator on the host raised, hung, died, or gave what cannot be learned from."""


class DoesNotFitError(InputError):
    """A run needs more memory than there is. It would fit if its largest `part` were `share` of its size."""

    def __init__(self, message: str, part: str = "", share: float = 0.0) -> None:
        super().__init__(message)
        self.part, self.share = part, share


class DivergedError(RuntimeError):
    """Every member of a population went non-finite, so there is nobody left to copy."""


def argument(name: str) -> str:
    """An argument as the caller wrote it: `--out` on the command line, and `out` in Python."""
    return f"--{name}" if ON_COMMAND_LINE.get() else name


def refuse_url(path: object, what: str) -> None:
    """`pathlib` would take gs://bucket/run for a local folder called gs:."""
    if re.match(r"[a-zA-Z][a-zA-Z0-9+]+:/", str(path)):
        raise InputError(f"{what} is a URL. Only a run folder can be one, as gs://BUCKET/NAME. Mount or copy the rest.")


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or all of them when none is near."""
    by_lower = {option.lower(): option for option in known}
    typed = str(name).lower()
    near = difflib.get_close_matches(typed, by_lower, n=1) or [o for o in by_lower if typed and typed in o]
    if near:
        return f"Did you mean '{by_lower[near[0]]}'?"
    names = list(by_lower.values())
    return f"Choose from: {', '.join(names[:40])}{', ...' if len(names) > 40 else '.'}"


def import_extra(module: str, extra: str) -> Any:
    """An optional dependency, or an error that names the extra which brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs {error.name or module}, which the '{extra}' extra brings. "
            f"In the checkout, run: pip install '.[{extra}]'"
        ) from None
