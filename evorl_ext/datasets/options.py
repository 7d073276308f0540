"""How to read a dataset. It imports no JAX."""

import re
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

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
    time: tuple[str, ...] | None = Field(
        None, max_length=2, description="Its column of timestamps, or of dates and then of hours; `[]` is none."
    )
    starts: tuple[str, ...] | None = Field(None, description="Its column that flags an episode's first row.")
    ignore: tuple[str, ...] | None = Field(
        None, description="Columns that say nothing about episodes or the rows' order, whatever they look like."
    )

    _one_or_many = field_validator("*", mode="before")(_listed)


class ReadOptions(Section):
    """The `data` keys that say how to read a file."""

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
    reward: str | None = Field(
        None, min_length=1, max_length=2000, description="A table's reward, as arithmetic over its columns."
    )
    where: str | None = Field(None, min_length=1, max_length=2000, description="A test that a table's rows must pass.")
    time_format: str | None = Field(None, description="How timestamps are written, as for `strptime`; unset guesses.")
    max_gap: float = Field(1.5, gt=1, description="Rows further apart than so many sampling periods are not linked.")
    max_dropped: float | None = Field(
        None, ge=0, le=1, description="The share of a timed log's transitions that may be lost; unset is 0.2."
    )
    missing: tuple[float, ...] | None = Field(
        None, description="The numbers that stand for a failed reading; unset finds codes such as -9999, `[]` is none."
    )
    in_order: bool = Field(False, description="The rows follow each other, even if they seem to take turns.")
    history: int = Field(0, ge=0, le=256, description="Past readings and actions to stack on each observation.")
    columns: TableColumns = TableColumns()

    _one_or_many = field_validator("obs_keys", mode="before")(_listed)

    @field_validator("missing", mode="before")
    @classmethod
    def _one_code_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, int | float) else value

    @field_validator("decimal", mode="before")
    @classmethod
    def _decimal_is_a_word(cls, value: Any) -> Any:
        if value in (".", ","):
            raise ValueError(f"name the mark, as in data.decimal={'point' if value == '.' else 'comma'}")
        return value

    @field_validator("delimiter", mode="before")
    @classmethod
    def _delimiter_is_a_character(cls, value: Any) -> Any:
        if value == "comma":
            raise ValueError("give the character itself, as in 'data.delimiter=,'")
        return "\t" if value == "tab" else value

    @model_validator(mode="after")
    def _one_reward(self) -> Self:
        if self.reward and self.columns.reward:
            raise ValueError("data.reward and data.columns.reward both give the reward. Unset one")
        return self
