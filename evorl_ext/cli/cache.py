"""Keeps compiled programs in the user's cache folder, through JAX's own settings."""

import os
import sys
from pathlib import Path


def use_compile_cache() -> None:
    """Call it before JAX is imported. Whatever the user has set wins."""
    if os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "").lower() in ("0", "false", "no", "off"):
        return
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
            folder = Path(os.environ.get("XDG_CACHE_HOME") or usual) / "evorl-ext"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # its files are run as code
        except (OSError, RuntimeError):
            return
        if not os.access(folder, os.W_OK):
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**30))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
