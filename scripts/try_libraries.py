"""Train, resume and export with `auto` on a task of each simulator library, and test the adapters that CI leaves out.

    python scripts/try_libraries.py [--only LIBRARY ...] [--minutes 1 | --brief] [--install]

--install adds the libraries to this Python, which takes over 1 GB. Each task then takes a few minutes.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from evorl_ext import load_run

ROOT = Path(__file__).parent.parent
TASKS = {
    "minigrid": "gymnasium:MiniGrid-GoToDoor-5x5-v0",
    "highway-env": "gymnasium:highway-fast-v0",
    "gymnasium-robotics": "gymnasium:FetchReach-v4",
    "gym-electric-motor": "gymnasium:Cont-CC-PMSM-v0",
    "pcgym": "python:tasks.stirred.stirred_tank",
    "or-gym-inventory": "gymnasium:or_gym_inventory/InvManagementBacklog-v0",
    "jumanji": "jumanji:Game2048-v1",
    "navix": "navix:Navix-Empty-Random-6x6-v0",
    "craftax": "craftax:Craftax-Classic-Symbolic-v1",
    "pgx": "pgx:minatar-breakout",
    "envpool": "envpool:Acrobot-v1",
}
_FOR_PCGYM = ("casadi", "diffrax", "do-mpc")  # it also asks for torch, and steps without it


def install() -> None:
    pip = [sys.executable, "-m", "pip", "install", "-q"]
    subprocess.run([*pip, *(library for library in TASKS if library != "pcgym"), *_FOR_PCGYM], check=True)
    subprocess.run([*pip, "--no-deps", "pcgym"], check=True)


def tried(task: str, minutes: float | None, is_brief: bool) -> str:
    """A line on how it went. The first run is stopped by Ctrl-C after a round, so that the second has work to do."""
    environ = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "scripts"), *sys.path])}
    command = [sys.executable, "-m", "evorl_ext"]
    with tempfile.TemporaryDirectory() as folder:
        run, budget = f"{folder}/run", [f"budget.minutes={minutes}"] if minutes else []
        train = [*command, "train", "auto", f"env={task}", *budget, "--out", run]
        with subprocess.Popen(train, stderr=subprocess.PIPE, text=True, env=environ) as first:
            said = []
            for line in first.stderr or ():
                said.append(line)
                if line.startswith("round 1"):
                    first.send_signal(signal.SIGINT)
                    first.communicate()
                    break
            else:
                return f"FAILED to train: {''.join(said[-8:])}"
        rounds = [f"pbt.rounds={int(load_run(run).history['round'].max()) + 1}"] if is_brief else []
        for words in (["resume", run, *rounds], ["export", run, "--out", f"{folder}/policy.onnx"]):
            done = subprocess.run([*command, *words], capture_output=True, text=True, env=environ)
            if done.returncode:
                return f"FAILED to {words[0]}: {done.stderr[-2000:]}"
        if subprocess.run([sys.executable, "-c", done.stdout.partition("these:")[2]]).returncode:
            return "FAILED to run the call that export printed."
        summary = load_run(run).summary
    random = summary["baselines"]["random"]["mean_return"]
    return f"{summary['agent']} scored {summary['test_return']:.3g}, and random actions {random:.3g}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=TASKS, metavar="LIBRARY")
    parser.add_argument("--minutes", type=float, help="for each run; by default it gets no key but env")
    parser.add_argument("--brief", action="store_true", help="resume each run for only one more round")
    parser.add_argument("--install", action="store_true")
    options = parser.parse_args()
    if options.install:
        install()
    has_failed = False
    for library in options.only or TASKS:
        result = tried(TASKS[library], options.minutes, options.brief)
        has_failed |= result.startswith("FAILED")
        print(f"{library}, {TASKS[library]}: {result}", flush=True)
    if not options.only:
        has_failed |= bool(
            subprocess.run([sys.executable, "-m", "pytest", "tests/envs/test_libraries.py"], cwd=ROOT).returncode
        )
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
