"""Compressed files, and zip archives: an npz, a workbook or a zipped CSV."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evorl_ext.errors import InputError

ZIP = (b"PK\3\4", b"PK\5\6")
COMPRESSED: dict[bytes, Callable[[Path], Any]] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}


@contextmanager
def unpacking() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeDecodeError) as error:
        raise InputError(f"the file is cut off or damaged; get a whole copy. Reading it gave: {error}") from None
    except (NotImplementedError, RuntimeError) as error:  # a password, or a method that Python lacks
        raise InputError(f"the archive cannot be opened ({error}). Unpack it first.") from None


def only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """Leaves out what macOS adds."""
    members = [own for own in archive.infolist() if own.file_size and not Path(own.filename).name.startswith(".")]
    if len(members) != 1:
        names = "".join(f", {member.filename}" for member in members[:5])
        raise InputError(f"the archive holds {len(members)} files{names}. Unpack it, and name the dataset.")
    return members[0]
