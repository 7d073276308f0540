"""The release's number, and the commit that this code comes from."""

import shutil
import subprocess
from pathlib import Path

__version__ = "0.1.0"
_PACKAGE = Path(__file__).resolve().parent


def commit(package: Path = _PACKAGE) -> str | None:
    """With a + if the code has changed since. None if it did not come from a git checkout."""
    if (recorded := package / "COMMIT").is_file():  # hatch_build.py puts it in a wheel
        return recorded.read_text("utf-8")
    if not ((package.parent / ".git").exists() and shutil.which("git")):
        return None
    git = ["git", "-C", str(package.parent)]
    head = subprocess.run([*git, "rev-parse", "--short", "HEAD"], capture_output=True, text=True)
    if head.returncode:
        return None
    has_changed = subprocess.check_output([*git, "status", "--porcelain", "evorl_ext", "configs"])
    return head.stdout.strip() + ("+" if has_changed else "")
