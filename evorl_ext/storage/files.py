"""Writes single files, so that a reader or a kill never finds half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from evorl_ext.errors import InputError, argument, refuse_url
from evorl_ext.storage.places import in_bucket


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """The system's error for a full disk names no file, and a bucket's client raises many kinds."""
    try:
        yield
    except OSError as error:
        raise (OSError(error.errno, error.strerror, str(path)) if error.errno else error) from None
    except Exception as error:
        if in_bucket(path):
            raise OSError(f"cannot write {path}: {error}") from error
        raise


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    partial = f"{path}.{os.getpid()}.partial"
    try:
        with naming(path), open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.unlink(partial)


def write_whole(path: Path, content: bytes) -> None:
    if in_bucket(path):  # an object appears all at once
        with naming(path):
            path.write_bytes(content)
        return
    with whole_file(path) as file:
        file.write(content)


def free_path(out: str | os.PathLike[str]) -> Path:
    """`out`, if a new file can go there."""
    refuse_url(out, argument("out"))
    path = Path(os.path.expanduser(out))
    if os.path.lexists(path):
        raise InputError(f"{argument('out')} {path} already exists. Choose another name, or remove it.")
    existing = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"{argument('out')} {path}: {existing} is not a folder that can be written to.")
    return path


def write_new(out: str | os.PathLike[str], content: bytes) -> Path:
    path = free_path(out)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)
    return path
