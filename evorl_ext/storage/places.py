"""Where a run folder lies: on a disk, or in a Cloud Storage bucket, which cannot rename a folder or append."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evorl_ext.errors import BUCKET, InputError, refuse_url

COMMITTED = "commit_success.txt"  # orbax writes it last
PARTIAL = ".orbax-checkpoint-tmp"  # on a disk, orbax writes under this suffix, and renames when all is written


def place_of(path: str | os.PathLike[str], what: str) -> Path:
    """A bucket's path is an `etils.epath.Path`, which has `pathlib`'s methods."""
    if not (found := BUCKET.fullmatch(os.fspath(path))):
        refuse_url(path, what)
        return Path(os.path.expanduser(path))
    from etils import epath

    place: Any = epath.Path(f"gs://{found[1]}")
    with _reaching(place):
        files = _files(place)
        files.dircache.use_listings_cache = False  # orbax and other processes write behind its back
        files.ls(found[1].partition("/")[0], prefix=COMMITTED)  # unlike `exists`, it says what is wrong
    return place


def in_bucket(path: Path) -> bool:
    return os.fspath(path).startswith("gs://")


@contextmanager
def _reaching(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client libraries raise many kinds
        why = "There is no such bucket" if isinstance(error, FileNotFoundError) else str(error).rstrip(".")
        raise InputError(f"Cannot use {path}: {why}. Check the bucket's name, and your credentials.") from None


def check_writable(path: Path) -> None:
    """A bucket's permissions show only by trying."""
    if in_bucket(path):
        with _reaching(path):
            (probe := path / f".{uuid.uuid4().hex}").write_bytes(b"?")
            probe.unlink()


def resolved(path: Path) -> Path:
    """`etils` would put the working folder before a bucket."""
    return path if in_bucket(path) else path.resolve()


def exists(path: Path) -> bool:
    """A broken link takes its name too."""
    return path.exists() if in_bucket(path) else os.path.lexists(path)


def entries(path: Path) -> list[Path]:
    try:
        return sorted(entry for entry in path.iterdir() if entry != path)  # a bucket may list a folder in itself
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove_tree(path: Path) -> None:
    """A kill leaves nothing that looks whole."""
    if not path.exists():
        return
    if in_bucket(path):
        for mark in (path / COMMITTED, *path.glob(f"*/{COMMITTED}")):
            mark.unlink(missing_ok=True)
        _files(path).rm(os.fspath(path), recursive=True)
    elif PARTIAL in path.name:
        shutil.rmtree(path)
    else:
        remove_tree(stale := Path(f"{path}{PARTIAL}-stale"))
        shutil.rmtree(path.rename(stale))


def copy(path: Path, to: Path) -> None:
    """A file or a folder, over whatever is there."""
    if path.is_dir():
        remove_tree(to)
    if in_bucket(path):
        _files(path).copy(os.fspath(path), os.fspath(to), recursive=True)
    else:
        (shutil.copytree if path.is_dir() else shutil.copy)(path, to)


def move_tree(path: Path, to: Path) -> None:
    if in_bucket(path):
        copy(path, to)
        remove_tree(path)
    else:
        remove_tree(to)
        path.rename(to)


def _files(path: Path) -> Any:
    from etils.epath.backend import fsspec_backend

    return fsspec_backend.fs(path)
