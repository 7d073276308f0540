"""Runs the tests with the lowest version of each dependency that pyproject.toml allows.

    python scripts/check_lowest.py [pytest's arguments]

It needs uv, and makes its environment in a temporary folder. What those dependencies need in turn is the newest that
fits, as a user would get.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        python = Path(folder, "Scripts" if os.name == "nt" else "bin", "python")
        uv = [sys.executable, "-m", "uv"]
        subprocess.run([*uv, "venv", "--quiet", "--python", sys.executable, folder], check=True)
        install = [*uv, "pip", "install", "--python", str(python), "--resolution", "lowest-direct"]
        subprocess.run([*install, "--editable", ".[all,dev]"], cwd=ROOT, check=True)
        return subprocess.run([python, "-m", "pytest", *sys.argv[1:]], cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
