"""Decides whether the `python:` names in a run folder may be imported, which runs their code.

Anyone can write anything in a folder. So the record of which runs are the user's own is kept in their home.
"""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from evorl_ext import plugins
from evorl_ext.errors import ON_COMMAND_LINE, InputError
from evorl_ext.storage.folder import RunFolder
from evorl_ext.storage.places import in_bucket

_AT_ONCE = 2.0  # seconds between the time that a checkpoint records and that of its file


def remember(folder: RunFolder, names: Collection[str], note: Callable[[str], None]) -> None:
    """Record that the user gave this run those names."""
    try:
        for name in names if "id" in folder.about() else ():
            record = _record(folder, name)
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()
    except OSError as error:
        note(f"Warning: cannot record that this run is yours ({error}), so opening it will need {_option(True)}.")


@contextmanager
def opening(
    run: str | os.PathLike[str], trust: bool | None, note: Callable[[str], None], given: Collection[str] = ()
) -> Iterator[None]:
    """Within it, names other than those `given` by the user come from `run`.

    With `trust` of None they are imported only if the run is the user's own.
    """
    trust = getattr(run, "trust", None) if trust is None else trust  # a `Run` carries its own
    told = set()

    def check(name: str, key: str) -> None:
        if name in given:
            return
        modules = ", ".join(plugins.modules_in(name))
        names_it = f"{key}: the run in {os.fspath(run)} names {name}. Importing {modules} would run its code"
        if trust is False:
            raise InputError(f"{names_it}, which {_option(False)} forbids. Leave that out if you trust the run.")
        if not (trust or plugins.is_in_this_program(name) or _is_own(RunFolder.open(run), name)):
            raise InputError(
                f"{names_it}, and nothing on this machine shows that the run is yours. If you trust it, add "
                f"{_option(True)}."
            )
        if modules not in told:
            told.add(modules)
            note(f"The run in {os.fspath(run)} names {name}, so this imports {modules}.")

    with plugins.checked_by(check):
        yield


def _option(trust: bool) -> str:
    if ON_COMMAND_LINE.get():
        return "--trust" if trust else "--no-trust"
    return f"trust={trust}"


def _record(folder: RunFolder, name: str) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    return state / "evorl-ext" / "own-runs" / hashlib.sha256(f"{folder.about().get('id')} {name}".encode()).hexdigest()


def _is_own(folder: RunFolder, name: str) -> bool:
    return os.path.exists(_record(folder, name)) or _was_trained_in_place(folder, name)


def _was_trained_in_place(folder: RunFolder, name: str) -> bool:
    """For a run from before records were kept, which the lack of `data_rules` shows.

    Its checkpoint says when it was written, and only the user's own training leaves a file that the system says was
    made then. Copying and unpacking can set a file's other times, but not that one.
    """
    if "data_rules" in folder.about() or in_bucket(folder.path) or (found := folder.newest_description()) is None:
        return False
    path, described = found
    written, status = described.get("commit_timestamp_nsecs"), path.stat()
    is_in_place = isinstance(written, int) and abs(status.st_ctime - written / 1e9) < _AT_ONCE
    is_users = status.st_uid == Path.home().stat().st_uid
    if not (is_in_place and is_users and name in plugins.names_in(described["custom_metadata"])):
        return False
    remember(folder, [name], lambda _: None)  # so that it can be moved
    return True
