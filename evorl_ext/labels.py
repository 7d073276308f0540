"""The names, units and ranges of a table's columns, which go with a policy that is learned from it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from evorl_ext.errors import InputError, suggest

_IN_BRACKETS = re.compile(r".*\S\s*[(\[]([^()\[\]]*[^()\[\]\d][^()\[\]]*)[)\]]")
_SUFFIXES = {unit: unit for unit in ("K", "Pa", "kPa", "MPa", "bar", "psi", "kW", "MW", "rpm", "ppm", "Hz", "mm", "kg")}
_SUFFIXES |= {"pct": "%", "percent": "%", "degC": "°C", "degF": "°F"}


def unit_in(name: str) -> str | None:
    """Of `feed (kg/s)` or `temp_K`."""
    if found := _IN_BRACKETS.fullmatch(name.strip()):
        return found[1]
    return _SUFFIXES.get(name.rpartition("_")[2]) if "_" in name else None


@dataclass(frozen=True)
class Label:
    """`low` and `high` are the range of the log. An observed column of `categories` has an entry for each."""

    name: str
    unit: str | None = None
    low: float | None = None
    high: float | None = None
    categories: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str, values: np.ndarray, unit: str | None = None) -> "Label":
        return cls(name, unit or unit_in(name), float(str(values.min())), float(str(values.max())))

    def encoded(self, cells: Any) -> Any:
        """With a last axis of its entries."""
        if not self.categories:
            return cells[..., None]
        words = np.array([category_of(cell) for cell in np.ravel(np.asarray(cells, object))]).reshape(np.shape(cells))
        hits = words[..., None] == np.array(self.categories)
        if (unseen := words[~hits.any(axis=-1)]).size:
            raise InputError(
                f"The observation's '{self.name}' is '{unseen[0]}', which the log never was. "
                f"{suggest(unseen[0], self.categories)}"
            )
        return hits.astype(np.float32)


def category_of(cell: Any) -> str:
    return f"{cell:g}" if isinstance(cell, float | np.floating) else str(cell).strip()


@dataclass(frozen=True)
class Labels:
    """A policy's columns: `obs` and `action` each hold a `name`, a `unit`, `low`, `high` and any `categories`."""

    obs: tuple[Label, ...]
    action: tuple[Label, ...]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any] | None) -> "Labels | None":
        """The reverse of `dataclasses.asdict`."""
        if stored is None:
            return None
        obs, action = (
            tuple(Label(**fields | {"categories": tuple(fields["categories"])}) for fields in stored[role])
            for role in ("obs", "action")
        )
        return cls(obs, action)

    @property
    def entries(self) -> list[str]:
        """A name for each entry of the observation's vector."""
        return [f"{each.name}={word}" if word else each.name for each in self.obs for word in each.categories or [""]]

    def are_in(self, obs: Any) -> bool:
        """Whether it is a dict, a Series or a DataFrame that is to be read by name."""
        return hasattr(obs, "keys") and any(label.name in obs for label in self.obs)

    def cells(self, obs: Any) -> dict[Label, Any]:
        for label in self.obs:
            if label.name not in obs:
                needed = ", ".join(label.name for label in self.obs)
                raise InputError(f"The observation has no '{label.name}'; it needs {needed}.")
        return {label: obs[label.name] for label in self.obs}
