"""Replay reference records through the package's own functions.

    python tests/replay_reference.py [FILE ...]

With no file, it replays those in tests/reference. A record's error is the largest
|got - expected| / (1 + |expected|); the exit status is 1 if any is 1e-4 or more.
"""

import argparse
import sys
import zipfile
from pathlib import Path

from evorl_ext.benchmark.reference import RECORDS, TOLERANCE, check


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    files = parser.parse_args(argv).files or sorted(RECORDS.glob("*.npz"))
    passed = 0
    for path in files:
        try:
            error, key = max(check(path), check(path, plain=True))
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as problem:
            print(f"FAIL {path.name}: cannot be replayed: {problem!r}")
            continue
        passed += error < TOLERANCE
        print(f"{'ok  ' if error < TOLERANCE else 'FAIL'} {path.name}: error {error:.2e} at {key}")
    return 0 if files and passed == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())
