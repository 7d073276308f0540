"""Records the commit in a wheel, so that `evorl-ext benchmark` can name the code that it measured."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RecordCommit(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        commit = runpy.run_path(str(Path(self.root, "evorl_ext", "version.py")))["commit"]()
        if version == "editable" or commit is None:
            return
        self._folder = tempfile.TemporaryDirectory()  # it lasts as long as this hook
        record = Path(self._folder.name, "COMMIT")
        record.write_text(commit, "utf-8")
        build_data["force_include"][str(record)] = "evorl_ext/COMMIT"
