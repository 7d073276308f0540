"""How to read a dataset. It imports no JAX."""

import re
from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveInt, ValidationInfo, field_validator

from evorl_ext.schema import Section

MINARI_ID = re.compile(r"([\w-]+/)*[\w-][\w.-]*-v\d+")

# The returns that D4RL scores as 0 and 100.
REFERENCE_SCORES = {
    "halfcheetah": (-280.178953, 12135.0),
    "hopper": (-20.272305, 3234.3),
    "walker2d": (1.629008, 4592.3),
    "maze2d-umaze": (23.85, 161.86),
    "maze2d-medium": (13.13, 277.39),
    "maze2d-large": (6.7, 273.99),
    "antmaze": (0.0, 1.0),
    "pen": (96.262799, 3076.833102),
    "door": (-56.512833, 2880.569309),
    "hammer": (-274.856578, 12794.134825),
    "relocate": (-6.425911, 4233.877798),
}


def _listed(value: Any) -> Any:
    items = [value] if isinstance(value, str | int) else value
    return [str(item) for item in items] if isinstance(items, list | tuple) else items


class TableColumns(Section):
    """Names, or patterns such as `obs_*`, of a table's columns. Unset ones are guessed; `[]` is none."""

    obs: tuple[str, ...] | None = Field(None, description="A table's observation columns: names, or patterns with `*`.")
    action: tuple[str, ...] | None = Field(None, description="Its action columns.")
    next_obs: tuple[str, ...] | None = Field(None, description="Its next observation columns; `[]` is none.")
    reward: tuple[str, ...] | None = Field(None, description="Its reward column.")
    terminated: tuple[str, ...] | None = Field(None, description="Its column of terminations.")
    truncated: tuple[str, ...] | None = Field(None, description="Its column of time limits.")
    episode: tuple[str, ...] | None = Field(None, description="The column or columns that name a row's episode.")
    step: tuple[str, ...] | None = Field(None, description="The column that orders an episode's rows.")

    _one_or_many = field_validator("*", mode="before")(_listed)


class ReadOptions(Section):
    VERSION: ClassVar[int] = 2  # of the rules for reading; a resumed run keeps those that it began with

    obs_keys: tuple[str, ...] | None = Field(
        None, min_length=1, description="The entries of a dict observation to use, in order; unset is all, sorted."
    )
    time_limit: PositiveInt | None = Field(
        None, description="Episodes this long end by a time limit, whatever the file says. Longer ones are cut."
    )
    terminals_reset: bool | None = Field(
        None, description="Whether each terminal row of a flat log ends an episode; unset goes by the observations."
    )
    discrete: bool | None = Field(None, description="Whether actions are discrete; unset goes by the file.")
    decimal: Literal["point", "comma"] | None = Field(
        None, description="A table's decimal mark; unset goes by its numbers."
    )
    delimiter: Literal[",", ";", "\t", "|"] | None = Field(
        None, description="What parts a CSV's cells; unset goes by its first lines."
    )
    sheet: str | None = Field(None, description="The sheet of a workbook; unset is the one that holds a log.")
    columns: TableColumns = TableColumns()

    _one_or_many = field_validator("obs_keys", mode="before")(_listed)

    @field_validator("decimal", "delimiter", mode="before")
    @classmethod
    def _either_spelling(cls, value: Any, info: ValidationInfo) -> Any:
        known = {".": "point", ",": "comma"} if info.field_name == "decimal" else {"tab": "\t", "comma": ","}
        return known.get(value, value) if isinstance(value, str) else value
