"""The rules by which a file is read.

A resumed run must get the transitions that it began with, even where its file is read better today. So each
correction that changes a fingerprint, or refuses a file, is a switch here. A run records the number of its rules.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import InstanceOf

from evorl_ext.datasets.options import ReadOptions


@dataclass(frozen=True)
class Rules:
    """The defaults are today's rules."""

    # A table with timestamps, or with nothing that marks its episodes, is a plant's log.
    reads_plant_logs: bool = True
    # A column that is called the step or the episode is left out unless its values look the part.
    checks_guessed_columns: bool = True
    # `obs_probe` is no probability, and `obs2` beside `obs1` is no next observation.
    matches_whole_words: bool = True
    # A row of totals or means is no step.
    drops_totals: bool = True
    # `1.234.567` shows that points group thousands, and `2.515` between semicolons is ambiguous.
    points_may_group_thousands: bool = True
    # `data.time_limit` also cuts the episodes of a file that marks its own time limits.
    time_limit_always_cuts: bool = True
    # `41.5%` and `350 K` are numbers.
    reads_units: bool = True
    # `[0,6 25,9]` has two entries, and a plant's log may hold lists.
    lists_may_have_decimal_commas: bool = True
    # Minari's declared spaces, and not its values, give the options of actions and observations.
    reads_declared_spaces: bool = True
    # Rows are sorted by a step column that numbers them all.
    sorts_shuffled_steps: bool = True
    # A column that is left out is used, or asked about, if it seems to mark episodes.
    checks_unused_columns: bool = True
    # A row that a vector environment spent on a reset is no step.
    drops_reset_rows: bool = True
    # In a plant's log, a flag that is written only where it is set is unset elsewhere.
    blank_flags_are_unset: bool = True
    # A row is truncated if its next observation is not the following row's observation.
    jumps_truncate: bool = True
    # Keys of `ReadOptions` that already turn a correction off, and their values.
    fixed_options: Mapping[str, Any] = field(default_factory=dict)


_RULES_2 = Rules(
    reads_units=False,
    lists_may_have_decimal_commas=False,
    reads_declared_spaces=False,
    sorts_shuffled_steps=False,
    checks_unused_columns=False,
    drops_reset_rows=False,
    blank_flags_are_unset=False,
    jumps_truncate=False,
    fixed_options={"missing": (), "in_order": True},
)
_RULES_1 = replace(
    _RULES_2,
    reads_plant_logs=False,
    checks_guessed_columns=False,
    matches_whole_words=False,
    drops_totals=False,
    points_may_group_thousands=False,
    time_limit_always_cuts=False,
    fixed_options={**_RULES_2.fixed_options, "terminals_reset": True},
)
RULES = {1: _RULES_1, 2: _RULES_2, 3: Rules()}  # by the `data_rules` of a run folder
RULES_VERSION = max(RULES)


class Options(ReadOptions):
    """What every reader is handed: the user's keys, and the rules."""

    rules: InstanceOf[Rules] = Rules()
    named: tuple[str, ...] | None = None  # all that a run's objective, terms and limits name, if it has any

    @property
    def needs_a_reward(self) -> bool:
        return not self.reward and (self.named is None or "reward" in self.named)

    @classmethod
    def of(cls, options: ReadOptions, rules: Rules, named: tuple[str, ...] | None = None) -> "Options":
        keys = {name: getattr(options, name) for name in ReadOptions.model_fields}
        return cls.model_construct(**{**keys, **rules.fixed_options}, rules=rules, named=named)
