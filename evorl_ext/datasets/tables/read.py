"""Reads any table: opens it, turns its cells into columns, and takes those for whole episodes or for a plant's log.

The two differ in what a bad cell is. In whole episodes it is an error, and every cell has a say in the decimal mark.
A plant's log may be far larger and is expected to have failed readings, so it is streamed, and they become NaN.
"""

import bz2
import gzip
import itertools
import lzma
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evorl_ext.datasets import arrow, markers
from evorl_ext.datasets.arrays import ZIP_SIGNATURES
from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.order import episode_numbers, names_episodes
from evorl_ext.datasets.roles import END_FLAGS, FLAGS, Roles, columns_in
from evorl_ext.datasets.rules import Options
from evorl_ext.datasets.tables import episodes, plant
from evorl_ext.datasets.tables.cells import FAILED, TEXT, WORDS, NumberReader, is_text, is_word, without_unit
from evorl_ext.datasets.tables.clock import Clock, guess_time_columns
from evorl_ext.datasets.tables.columns import Column, ColumnBuilder, Columns, IdBuilder, as_numbers, summary_warning
from evorl_ext.datasets.tables.expressions import Expression
from evorl_ext.datasets.tables.sheets import CSV, SUMMARY, UNITS_WITHIN, Sheet, open_workbook
from evorl_ext.datasets.tables.sources import ArrowTable, FrameTable, Table, Where
from evorl_ext.errors import InputError

_OPENERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
_FOOT_WITHIN = 10  # rows
_MARKS_OF_EPISODES = ("episode", "step", "next_obs", *FLAGS)


@dataclass(frozen=True)
class _PlantLayout:
    roles: Roles  # with `time`, if there are timestamps to go by
    expressions: dict[str, Expression]  # `reward` and `where`, if they are set
    reader: NumberReader

    @property
    def operands(self) -> list[str]:
        """The columns that the expressions read."""
        return _operands(self.expressions)

    @property
    def used(self) -> list[str]:
        return list(dict.fromkeys([*columns_in(self.roles), *self.operands]))

    def new_clock(self, table: Table, options: Options) -> Clock:
        names = self.roles["time"]
        return Clock(names, [table.first_cells(name) for name in names], options.time_format, self.reader)


def read_table(source: Path | pd.DataFrame, options: Options) -> Log:
    """`source` is a DataFrame, or a file of CSV, Excel, Parquet or Arrow."""
    with _open(source, options) as table:
        if layout := _plant_layout(table, options):
            return plant.to_log(_stream_columns(table, layout, options), layout.expressions, options)
        if options.reward and not options.rules.reads_plant_logs:
            raise InputError("the rules that this run began with have no data.reward. Unset it.")
        return episodes.to_log(_whole_columns(table, options), options)


@contextmanager
def _open(source: Path | pd.DataFrame, options: Options) -> Iterator[Table]:
    if isinstance(source, pd.DataFrame):
        yield FrameTable(source, options)
        return
    if not isinstance(source, Path):
        raise InputError(f"it is a {type(source).__name__}. Give a path, a dict of arrays, a DataFrame or a Dataset.")
    with open(source, "rb") as file:
        head = file.read(8)
    if head.startswith(arrow.SIGNATURES):
        yield ArrowTable(source, options)
    elif head.startswith(ZIP_SIGNATURES):
        with open(source, "rb") as file, zipfile.ZipFile(source) as archive:
            if "xl/workbook.xml" in archive.namelist():
                with warnings.catch_warnings(action="ignore", category=UserWarning):  # of styles that are left out
                    yield open_workbook(file, archive, options)
            else:
                with archive.open(_only_member(archive)) as member:
                    yield CSV(member, options)
    else:
        opener = next((opener for signature, opener in _OPENERS.items() if head.startswith(signature)), open)
        with opener(source, "rb") as file:
            yield CSV(file, options)


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """Leaves out what macOS adds."""
    members = [info for info in archive.infolist() if info.file_size and not Path(info.filename).name.startswith(".")]
    if len(members) != 1:
        names = "".join(f", {member.filename}" for member in members[:5])
        raise InputError(f"the archive holds {len(members)} files{names}. Unpack it, and name the dataset.")
    return members[0]


def _plant_layout(table: Table, options: Options) -> _PlantLayout | None:
    """How to read a plant's log, going by its first rows. None for a table of whole episodes in their order."""
    if not options.rules.reads_plant_logs or not len(table.sample):
        return None
    roles = dict(table.roles)
    # Some keys make sense only for a plant's log, so setting one asks for it.
    asks_for_time = bool("time" in roles or options.time_format or options.max_gap != Options().max_gap)
    is_asked = any([asks_for_time, options.reward, options.where, options.missing, options.max_dropped is not None])
    is_asked |= "reward" not in roles  # whole episodes tell their final states by a blank one
    is_marked = any(role in roles for role in _MARKS_OF_EPISODES)
    has_sure_step = "step" in roles and len(roles["step"][0].strip()) > 1  # `t` may be anything
    if options.columns.time is None and (is_asked or not has_sure_step):
        taken = set(columns_in(roles))
        free = {name: table.sample[at] for at, name in enumerate(table.names) if name.strip() and name not in taken}
        if found := guess_time_columns(free):
            roles["time"] = found
    if options.time_format and "time" not in roles:
        raise InputError("data.time_format is set, but no column looks like the time. Set data.columns.time.")
    if not is_asked and "time" not in roles and (is_marked or options.time_limit or _has_final_states(table)):
        return None

    texts = {"reward": options.reward, "where": options.where}
    expressions = {key: Expression(f"data.{key}", text, table.names) for key, text in texts.items() if text}
    numeric = [*columns_in(roles, "obs", "action", "reward", "info"), *_operands(expressions)]
    numerals = {
        name: _numerals(table.first_cells(name), options) for name in numeric if name not in roles.get("time", ())
    }
    reader = NumberReader(numerals, table.delimiter, table.places(table.sample.index), options)
    layout = _PlantLayout(roles, expressions, reader)
    may_be_wall_time = "time" in roles and not asks_for_time and (is_marked or (options.time_limit and not is_asked))
    if not may_be_wall_time or _needs_its_clock(layout, table, is_marked, is_asked, options):
        return layout
    if is_asked:
        return replace(layout, roles={role: names for role, names in roles.items() if role != "time"})
    return None


def _operands(expressions: dict[str, Expression]) -> list[str]:
    return [cell.column for expression in expressions.values() for cell in expression.cells]


def _has_final_states(table: Table) -> bool:
    """Whether some row has an observation, and neither an action nor a reward."""
    blanks = [table.first_cells(name).isna() for name in columns_in(table.roles, "action", "reward")]
    return bool(np.all([*blanks, table.first_cells(table.roles["obs"][0]).notna()], axis=0).any())


def _numerals(cells: pd.Series, options: Options) -> np.ndarray:
    """The cells that hold a number as text, and so may show the decimal mark. The others are blank."""
    texts = [cell if isinstance(cell, str) else "" for cell in cells.tolist()]
    if options.rules.reads_units:
        texts = [without_unit(text.strip()) for text in texts]
    return np.array(["" if is_word(text, options.rules) else text for text in texts], TEXT)


def _needs_its_clock(layout: _PlantLayout, table: Table, is_marked: bool, is_asked: bool, options: Options) -> bool:
    """A simulator's log may hold the wall time, which says nothing of its steps."""
    roles = layout.roles
    try:
        clock = layout.new_clock(table, options)
        clock.add([table.first_cells(name) for name in roles["time"]], str)
        times = clock.finish()
    except InputError:
        return is_asked
    falls, rises = np.mean(times[1:] < times[:-1]), np.mean(times[1:] > times[:-1])
    if is_asked and not ("step" in roles and rises < 0.5):
        # Units that share their times give moves of 0. So does a clock that is coarser than the steps.
        return bool(falls + rises > 0.5 or ("episode" in roles and roles.keys().isdisjoint(FLAGS)))
    return bool(falls > rises / 3 or (not is_marked and rises > 0.5))


def _whole_columns(table: Table, options: Options) -> Columns:
    """The columns of whole episodes, which hold only numbers and blanks."""
    roles, used = dict(table.roles), list(dict.fromkeys(columns_in(table.roles)))
    cells, suspects, where, notes = table.whole(used, table.suspects(used, options))
    numeric = [name for role in roles if role != "episode" for name in roles[role]]
    texts = {name: cells[name] for name in numeric} if isinstance(table, Sheet) else {}
    reader, numbers = NumberReader(texts, table.delimiter, where, options), {}
    for name in numeric:
        try:
            numbers[name] = reader.read(name) if texts else _typed_numbers(cells[name], name, where, reader.units)
        except InputError as error:
            if name in roles.get("step", ()):
                raise InputError(f"{error} If it is not the step, set data.columns.step=[].") from None
            raise
    if not (rows := len(numbers[roles["obs"][0]])):
        raise InputError("it has a header and no rows.")

    columns = Columns(table.format, table.names, roles, {}, reader.units, suspects, where, list(notes))
    measured = [numbers[name] for name in columns_in(roles, "obs", "action", "reward")]
    flags = [numbers[name] for name in columns_in(roles, *END_FLAGS)]
    if options.rules.drops_totals and (warning := summary_warning(measured, flags, where)):
        columns.warnings.append(warning)
        rows -= 1
    with np.errstate(over="ignore"):  # an infinity is refused later
        for name, values in numbers.items():
            columns.by_name[name] = Column(values[:rows].astype(np.float64 if name in roles.get("step", ()) else "f"))
    if ids := [_episode_ids(cells[name], name, where)[:rows] for name in roles.get("episode", ())]:
        if options.rules.checks_guessed_columns and options.columns.episode is None and not names_episodes(ids[0]):
            columns.drop_guess("episode")
        else:
            columns.episode = episode_numbers(ids)
    return columns


def _typed_numbers(cells: pd.Series, name: str, where: Where, units: dict[str, str]) -> np.ndarray:
    """Where cells have types, text is a number only if it has a unit, as in `41.5%`. That is added to `units`."""
    if any(isinstance(cell, str) for cell in cells.dropna().head(1)):
        texts = np.array(cells.astype(object).fillna("").astype(str).str.strip().tolist(), TEXT)
        reader = NumberReader({name: texts}, "", where, Options())
        if reader.units:
            units |= reader.units
            return reader.read(name)
    return as_numbers(cells, name)


def _episode_ids(cells: pd.Series | np.ndarray, name: str, where: Where) -> np.ndarray:
    if isinstance(cells, pd.Series):
        blank, ids = cells.isna().to_numpy(), np.array(list(map(str, cells.tolist())))
    else:
        blank, ids = cells == "", cells
    if blank.any():
        raise InputError(f"{where(blank.argmax())}, column '{name}' is blank; it must name an episode.")
    return ids


def _stream_columns(table: Table, layout: _PlantLayout, options: Options) -> Columns:
    """The columns of a plant's log, which may also hold categories, times and failed readings."""
    roles, position, budget, notes = layout.roles, table.names.index, Budget(), list[str]()
    precise = {*layout.operands, *roles.get("step", ())}
    measured = {name for role in roles if role not in ("time", "episode") for name in roles[role]}
    measured |= precise - set(roles.get("time", ()))
    builders = {
        name: ColumnBuilder(name, layout.reader, np.float64 if name in precise else np.float32)
        for name in layout.used
        if name in measured
    }
    ids = {name: IdBuilder() for name in roles.get("episode", ())}
    clock = layout.new_clock(table, options) if "time" in roles else None
    suspects: dict[str, list[Any]] = {name: [] for name in table.suspects(layout.used, options)}
    units, unit_rows = _units_under_header(table)

    row_numbers: list[np.ndarray] = []
    chunks = table.chunks([*layout.used, *suspects], layout.reader.mark)
    chunk: pd.DataFrame
    for chunk, following in itertools.pairwise(itertools.chain(chunks, [None])):
        if following is None:
            chunk = _without_foot(chunk, table, layout, notes)
        if unit_rows:
            chunk = chunk[~chunk.index.isin(unit_rows)]
        budget.claim("its rows", 4 * len(chunk) * (len(builders) + 2))
        for name, builder in builders.items():
            builder.add(chunk[position(name)], table.places(chunk.index))
        for name, id_builder in ids.items():
            id_builder.add(chunk[position(name)])
        if clock:
            clock.add([chunk[position(name)] for name in roles["time"]], table.places(chunk.index))
        if (wanted := markers.rows_to_look_at(len(suspects)) - sum(map(len, row_numbers))) > 0:
            for name, cells in suspects.items():
                cells += chunk[position(name)].head(wanted).tolist()
        row_numbers.append(chunk.index.to_numpy(np.int32))
    if not sum(map(len, row_numbers)):
        raise InputError("it has a header and no rows.")

    names = [name for name in table.names if name not in layout.operands]
    columns = Columns(table.format, names, roles, {}, units, suspects, table.places(np.concatenate(row_numbers)), notes)
    compared_with = [word for expression in layout.expressions.values() for word in expression.words]
    for name, builder in builders.items():
        column = columns.by_name[name] = builder.finish(compared_with if name in precise else ())
        if numerals := [word for word in column.words if word and not is_text(word) and word.lower() not in WORDS]:
            notes.append(f"Column '{name}' is mostly text, so its numbers, such as {numerals[0]}, are categories too.")
        if column.words:
            continue
        if moved := [word for word in builder.words if word != name and word in table.names]:
            raise InputError(
                f"its header comes again with '{moved[0]}' in place of '{name}'. Keep the columns in one order."
            )
        if unit := layout.reader.units.get(name):
            units[name] = unit
    if clock:
        columns.times = clock.finish()
    if ids:
        columns.episode = _joint_ids([id_builder.finish() for id_builder in ids.values()])
    return columns


def _joint_ids(ids: list[np.ndarray]) -> np.ndarray:
    """A number for each combination, and -1 where any of them is."""
    if len(ids) == 1:
        return ids[0]
    rows = np.column_stack(ids)
    return np.where((rows < 0).any(axis=1), -1, np.unique(rows, axis=0, return_inverse=True)[1].ravel())


def _units_under_header(table: Table) -> tuple[dict[str, str], list[int]]:
    """Each column's unit, and the numbers of the rows under the header that hold no reading."""
    first = {
        name: table.first_cells(name)[:50].astype(object).fillna("").map(str).tolist()
        for name in columns_in(table.roles, "obs", "action")
    }
    numeric = {name: cells for name, cells in first.items() if sum(map(is_text, cells)) < len(cells) / 2}
    units, numbers = dict[str, str](), []
    for row, number in enumerate(table.sample.index[:UNITS_WITHIN]):
        words = {name: cells[row] for name, cells in numeric.items() if is_text(cells[row])}
        if not words or any(cells[row] not in ("", "1") for name, cells in numeric.items() if name not in words):
            break
        units = {name: word.strip("()[]") for name, word in words.items() if word.lower() not in FAILED} | units
        numbers.append(number)
    return units, numbers


def _without_foot(chunk: pd.DataFrame, table: Table, layout: _PlantLayout, notes: list[str]) -> pd.DataFrame:
    """The last chunk without blank rows, totals, and a last row that was cut short. It adds warnings to `notes`."""
    earlier = table.sample[: max(len(table.sample) - _FOOT_WITHIN, len(table.sample) // 2)]
    width, action = len(table.names), table.names.index(table.roles["action"][0])
    shows_a_cut = earlier[width - 1].notna().all() and table.names[-1] not in layout.used
    for _ in range(min(_FOOT_WITHIN, len(chunk))):
        row, place = chunk.iloc[-1, :width], table.place(chunk.index[-1]).capitalize()
        labels = [(at, cell) for at, cell in row.items() if isinstance(cell, str) and SUMMARY.fullmatch(cell)]
        blank = row.isna()
        if any(not earlier[at].isin([label]).any() for at, label in labels):
            notes.append(f"{place} is labelled as totals or the like, and is left out.")
        elif shows_a_cut and blank.iloc[-1] and not blank[action]:
            notes.append(f"{place} seems to be cut off, and is left out.")
        elif not blank.all():
            break
        chunk = chunk[:-1]
    return chunk
