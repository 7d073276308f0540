"""Kill runs with SIGKILL at random moments, resume them, and compare each with an unbroken run.

    python scripts/check_kills.py [--kills 30] [--seed 0]

SAC, ReBRAC and the GA share the kills. A third land at any time after the process starts, a third among the
rounds, and a third while a checkpoint is being written. The exit status is 1 if anything differs.
"""

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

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
    if process.returncode or "Warning" in said:
        sys.exit(said)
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
    if process.poll() is not None:
        sys.exit(f"The run ended, with status {process.returncode}, before it could be killed.")
    process.kill()
    process.wait()
    left = ", a save unfinished" if saving() else ""
    return f"{folder.rounds_recorded()} lines, checkpoints {folder.checkpoint_rounds()}{left}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, moments, failures = random.Random(options.seed), itertools.cycle(MOMENTS), 0
    with tempfile.TemporaryDirectory() as scratch:
        for index, (name, args) in enumerate(RUNS.items()):
            unbroken, out = complete(args, Path(scratch, f"{name}-unbroken")), Path(scratch, name)
            for _ in range(index, options.kills, len(RUNS)):
                moment = next(moments)
                print(f"{name}: killed {moment}: {kill(args, out, moment, rng)}", flush=True)
            same = complete(args, out) == unbroken
            print(f"{name}: {'bit-identical to' if same else 'DIFFERS from'} the unbroken run", flush=True)
            failures += not same
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
