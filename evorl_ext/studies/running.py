"""Trains the runs of a study that have no result yet. Its folder is all that several processes share."""

import json
import os
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import filelock

from evorl_ext import plugins
from evorl_ext.api.training import check_run, reporter_for, resume_with, train_with
from evorl_ext.errors import DivergedError, InputError, argument, refuse_url
from evorl_ext.reporter import Reporter, points
from evorl_ext.storage.files import write_whole
from evorl_ext.storage.folder import CONFIG, FORMAT_VERSION, RunFolder
from evorl_ext.storage.trust import remember
from evorl_ext.studies.design import Cell, Design, recipe_of
from evorl_ext.studies.results import DESIGN, OUTPUTS, RESULT, Study, read_json, stored_result
from evorl_ext.studies.scoring import result_of

Source = str | os.PathLike[str] | Mapping[str, Any]
_ASKED, _CLAIM = "asked.json", ".claim"  # in a run's folder


def study(
    design: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    part: tuple[int, int] | None = None,
    quiet: bool = False,
) -> Study:
    """Train every config on every task with every seed, and write the tables and the figures.

    Called again, it skips the runs that are done, and resumes one that was cut off.

    Args:
        design: A YAML file or a dict, with `seeds`, `configs` and `tasks`.
        out: The study's folder; by default `studies/` and the file's name.
        part: Such as `(2, 4)` for the second quarter of the runs. In a Slurm array it is found by itself.
        quiet: Print nothing.

    Returns:
        The study.

    Raises:
        InputError: A run's config cannot be used, or the folder holds that run with other keys.
    """
    return study_with(reporter_for(quiet), design, out, part)


def study_with(
    reporter: Reporter, source: Source, out: str | os.PathLike[str] | None, part: tuple[int, int] | None
) -> Study:
    design, folder = Design.read(source), _folder_for(source, out)
    cells = _share_of(design.cells(), part or _part_in_slurm())
    waiting = [cell for cell in cells if stored_result(folder, cell, design) is None]
    _check(design, folder, waiting)
    folder.mkdir(parents=True, exist_ok=True)
    _write_json(folder / DESIGN, {"design": design.model_dump(mode="json")})
    reporter.note(f"{len(cells) - len(waiting)} of {len(cells)} runs in {folder} are done.")
    if waiting:
        from evorl_ext.backend.compiling import nothing_compiled, same_code

        with same_code():
            for number, cell in enumerate(waiting, 1):
                with nothing_compiled() if design.cold else nullcontext():
                    _try(cell, design, folder, reporter, f"Run {number} of {len(waiting)}")
    (done := Study(folder)).write()
    return done


def _folder_for(source: Source, out: str | os.PathLike[str] | None) -> Path:
    refuse_url(out, argument("out"))
    if out is None and isinstance(source, Mapping):
        raise InputError("out: a study that is given as a dict needs a folder, by which it can be resumed.")
    folder = Path(out or Path("studies", Path(str(source)).stem)).expanduser()
    if folder.is_file() or ((folder / OUTPUTS).exists() and not (folder / DESIGN).exists()):
        raise InputError(
            f"{argument('out')} {folder} holds other files, which a study would write over. Choose another."
        )
    return folder


def _part_in_slurm() -> tuple[int, int] | None:
    """None unless the array's numbers follow each other. Its jobs then still keep out of each other's runs."""
    numbers = [os.environ.get(f"SLURM_ARRAY_TASK_{name}") for name in ("ID", "MIN", "MAX", "COUNT")]
    if None in numbers:
        return None
    own, first, last, count = (int(str(number)) for number in numbers)
    return (own - first + 1, count) if last - first + 1 == count else None


def _share_of(cells: list[Cell], part: tuple[int, int] | None) -> list[Cell]:
    number, count = part or (1, 1)
    if not 1 <= number <= count:
        raise InputError(f"{argument('part')}: there is no part {number} of {count}. They count from 1.")
    return cells[len(cells) * (number - 1) // count : len(cells) * number // count]


def _check(design: Design, folder: Path, waiting: list[Cell]) -> None:
    """Every config and task, before the first one trains."""
    for cell in {cell[:2]: cell for cell in waiting}.values():
        try:
            check_run(cell.base, cell.layers)
        except InputError as error:
            raise InputError(f"{cell.config} on {cell.task}: {error}") from None
    for cell in design.cells():
        asked = read_json(folder / cell.place / _ASKED)
        if asked is not None and asked["recipe"] != (recipe := recipe_of(cell)):
            keys, before = recipe["keys"], asked["recipe"]["keys"]
            key = next((key for key in keys | before if keys.get(key, ...) != before.get(key, ...)), "base")
            raise InputError(
                f"{folder} has begun {cell} with another {key}. Give the changed config or task a new name, or choose "
                f"another {argument('out')}."
            )


def _try(cell: Cell, design: Design, study_folder: Path, reporter: Reporter, heading: str) -> None:
    """The system frees a run's claim when its process dies."""
    place = study_folder / cell.place
    place.mkdir(parents=True, exist_ok=True)
    try:
        claim = filelock.FileLock(place / _CLAIM, timeout=0).acquire()
    except filelock.Timeout:
        return reporter.note(f"{heading}: another process is training {cell}.")
    with claim:
        if stored_result(study_folder, cell, design) is not None:
            return
        reporter.note(f"{heading}: {cell} ...")
        try:
            _train(cell, RunFolder(place), _Warnings(reporter))
            result = result_of(cell, RunFolder(place), design.test_episodes)
        except InputError as error:
            if not (place / CONFIG).exists():  # it never began, so its keys may be mended
                (place / _ASKED).unlink(missing_ok=True)
            raise type(error)(f"{cell}: {error}") from error
        except KeyboardInterrupt:
            raise KeyboardInterrupt("Stopped. The same command, or the same call, goes on from here.") from None
        _write_json(place / RESULT, result)
        reporter.note("  It has no score." if result["score"] is None else f"  It scored {points(result['score'])}.")


class _Warnings(Reporter):
    """Of all that a run says, only those are passed on."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def note(self, message: str) -> None:
        if message.startswith("Warning"):
            self._reporter.note(f"  {message}")


def _train(cell: Cell, folder: RunFolder, reporter: Reporter) -> None:
    _write_json(folder.path / _ASKED, {"recipe": recipe_of(cell)})
    try:
        if not (folder.path / CONFIG).exists():
            train_with(reporter, cell.base, cell.layers, folder.path)
        elif folder.summary() is None:
            remember(folder, plugins.names_in(cell.layers), reporter.note)  # it may have begun on another machine
            resume_with(reporter, folder.path, ())
    except DivergedError as error:
        reporter.note(f"Warning: {error}")


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_whole(path, json.dumps({"format_version": FORMAT_VERSION} | content).encode())
