"""Kills runs at random moments: at any time after the start, among the rounds, and while a checkpoint is written."""

import itertools
import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import psutil
import pytest

import evorl_ext
from evorl_ext.storage import arrays, places
from evorl_ext.storage.folder import CHECKPOINTS, CONFIG, POLICIES, RunFolder

RUNS = {
    "sac": ["pbt-sac-pendulum", "pbt.rounds=100", "pbt.updates_per_round=40", "online.buffer_size=20000"],
    "rebrac": ["pbt-rebrac-pendulum", "pbt.rounds=120", "pbt.updates_per_round=40", "fitness.episodes=8"],
    "ga": ["ga-rnn-cartpole", "evolution.generations=450", "evolution.generations_per_call=3"],
}
MOMENTS = ("any time", "among the rounds", "during a save")


def start(args: list[str], out: Path) -> subprocess.Popen[bytes]:
    verb = ["resume", str(out)] if (out / CONFIG).exists() else ["train", *args, "--out", str(out)]
    command = [sys.executable, "-m", "evorl_ext", *verb, "checkpoint.every_seconds=0.3"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def complete(args: list[str], out: Path) -> tuple[list[dict[str, Any]], list[bytes], float]:
    """Every line without its time, every policy's bytes, and the winner's score."""
    process, folder = start(args, out), RunFolder(out)
    said = process.communicate()[1].decode()
    assert process.returncode == 0, said
    assert "Warning" not in said
    policies = jax.tree.leaves(arrays.read(out / POLICIES, "policies")[1])
    lines = [line | {"seconds": None} for line in folder.metrics()]
    return lines, [leaf.tobytes() for leaf in policies], (folder.summary() or {})["test_return"]


def kill(args: list[str], out: Path, moment: str, rng: random.Random) -> str:
    folder = RunFolder(out)
    saved, process = max(folder.checkpoint_rounds(), default=0), start(args, out)

    def wait_until(condition: Callable[[], bool]) -> None:
        while process.poll() is None and not condition():
            time.sleep(0.002)

    def saving() -> bool:
        return any((out / CHECKPOINTS).glob(f"*{places.PARTIAL}"))

    if moment == "any time":
        time.sleep(rng.uniform(0, 10))
    else:
        wait_until(lambda: max(folder.checkpoint_rounds(), default=0) > saved)
        time.sleep(rng.uniform(0, 0.6))
    if moment == "during a save":
        wait_until(saving)
        time.sleep(rng.uniform(0, 0.05))
    assert process.poll() is None, "the run ended before it could be killed"
    process.kill()
    process.wait()
    left = ", a save unfinished" if saving() else ""
    return f"{folder.rounds_recorded()} lines, checkpoints {folder.checkpoint_rounds()}{left}"


@pytest.mark.long
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("name", RUNS)
def test_after_ten_kills_it_is_bit_for_bit_the_unbroken_run(name, tmp_path):
    rng, args = random.Random(name), RUNS[name]
    for moment in itertools.islice(itertools.cycle(MOMENTS), 10):
        print(f"killed {moment}: {kill(args, tmp_path / 'killed', moment, rng)}")
    is_same = complete(args, tmp_path / "killed") == complete(args, tmp_path / "unbroken")
    assert is_same


@pytest.mark.long
@pytest.mark.usefixtures("optimised")
def test_memory_does_not_grow_over_a_thousand_rounds(tmp_path):
    held = []
    keys = ["pbt.rounds=1000", "online.buffer_size=100000"]  # full after 59 rounds
    evorl_ext.train(
        "pbt-sac-pendulum", keys, tmp_path, callback=lambda _: held.append(psutil.Process().memory_info().rss)
    )
    assert max(held) < 1.1 * max(held[:100])
