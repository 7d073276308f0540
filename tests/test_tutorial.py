"""Follows the tutorial as a reader would: in order, in one folder, and at full size."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import evorl_ext

ROOT = Path(__file__).parent.parent
BLOCKS = re.findall(
    r'```(sh|python)(?: title="(.*?)")?\n(.*?)```', (ROOT / "docs/tutorial.md").read_text("utf-8"), re.S
)


def test_its_install_is_a_part_of_the_one_that_runs_the_tests():
    (extras,) = re.findall(r'pip install "\.\[(.*)\]"', BLOCKS[0][2])
    (everything,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["all"]
    assert set(extras.split(",")) <= set(re.split(r"[][,]", everything))


def test_every_other_block_runs_and_the_heater_holds_its_room(tmp_path):
    environ = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    for language, file, code in BLOCKS[1:]:
        if file:
            (tmp_path / file).write_text(code, "utf-8")
            continue
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, code + done.stderr
    assert abs(float(re.search(r"at (\S+) °C", done.stdout)[1]) - 21) < 1
    first = evorl_ext.load_run(tmp_path / "runs/first").summary
    assert (first["learned"], 5000 < first["updates"] <= 7000) == (True, True)
