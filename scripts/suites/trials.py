"""The ways to make one run of a suite, and the result that each gives."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import evorl_ext
from suites.schema import FOLDER, Result

ZOO = "rl_zoo3"  # in a preset's place: Stable-Baselines3's SAC, trained by RL Zoo's own command
PEERS = ("sb3-sac", "sbx-sac", "sbx-tqc", "sbx-crossq")  # likewise: see peer.py
_POINTS = 20  # of a curve
_SPENT = ("agent", "learned", "updates", "env_steps", "fitness_episodes", "fitness_steps", "compile_seconds", "seconds")
_FEWEST = 50  # episodes that a timed run's score rests on
_FOR_LIMITS = 1000  # and those that a verdict on a limit is held against
_KEPT = ("success_rate", "controller", "comparison", "randomized")  # of what `evaluate` finds
_SCORE_SB3 = """
import sys
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

print(evaluate_policy(SAC.load(sys.argv[1]), make_vec_env(sys.argv[2], 50, seed=10**6), 500)[0])
"""


def with_share(word: str, share: float) -> str:
    key, _, value = word.partition("=")
    return f"{key}={round(float(value) * share, 2)}" if key == "budget.minutes" and share != 1 else word


def finished(config: Any, overrides: Any, out: Path, callback: Any = None) -> evorl_ext.Run:
    """A run that has begun goes on, and one that has ended is left as it is."""
    if not (out / "config.yaml").exists():
        return evorl_ext.train(config, overrides, out, quiet=True, callback=callback)
    run = evorl_ext.load_run(out)
    return run if run.finished else evorl_ext.resume(out, quiet=True, callback=callback)


def trained(config: Any, overrides: Any, out: Path, until: float | None = None) -> Result:
    """With `until`, it stops when a fitness reaches that, and goes on if fresh episodes do not agree."""

    def is_enough(line: dict[str, Any]) -> bool:
        return any(fitness is not None and fitness >= until for fitness in line["fitness"])

    callback = None if until is None or "env=null" in overrides else is_enough
    try:
        run = finished(config, overrides, out, callback)
        while callback and run.summary["test_return"] < until and run.summary["planned_rounds"] is None:
            run = evorl_ext.resume(out, quiet=True, callback=callback)
    except evorl_ext.DivergedError:
        return {"score": None}
    return result_of(run)


def result_of(run: evorl_ext.Run) -> Result:
    summary = run.summary
    result = {"score": summary["test_return"]} | {key: summary[key] for key in _SPENT}
    if "success_rate" in summary:
        result["success_rate"] = summary["success_rate"]
    if baselines := summary["baselines"]:
        random, constant = (baselines[name]["mean_return"] for name in ("random", "constant"))
        result |= {"random": random, "baseline": max(random, constant)}
    return result


def course_of(run: evorl_ext.Run) -> Result:
    """How it went. A point of the curve is the seconds so far, and the mean best fitness since the last point."""
    summary, rounds = run.summary, run.history.groupby("round")[["seconds", "fitness"]].max()
    parts = rounds.groupby(np.arange(len(rounds)) * _POINTS // len(rounds)).agg({"seconds": "max", "fitness": "mean"})
    kept_out = summary["evaluation_steps"] / (summary["evaluation_steps"] + summary["env_steps"])
    curve = parts.dropna().round(1).to_numpy().tolist()
    return {"best_member": summary["best_member"], "kept_out": round(kept_out, 4), "curve": curve}


def timed(preset: str, overrides: list[str], out: Path, cache: Path | None) -> Result:
    """By the command. With no `cache` nothing is compiled yet, and with one, a first start fills it."""
    with tempfile.TemporaryDirectory() as scratch:
        path = os.pathsep.join([str(FOLDER.parent), *sys.path])
        environ = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache or f"{scratch}/cache"), "PYTHONPATH": path}
        command = [sys.executable, "-m", "evorl_ext"]
        train = [*command, "train", preset, *overrides, "--out"]
        if cache:
            with subprocess.Popen([*train, f"{scratch}/first"], stderr=subprocess.PIPE, env=environ) as first:
                next((line for line in first.stderr or () if line.startswith((b"The budget allows", b"round "))), None)
                first.kill()
        shutil.rmtree(out, ignore_errors=True)  # of a run that was cut off, whose time is lost
        start = time.perf_counter()
        done = subprocess.run([*train, str(out)], capture_output=True, text=True, env=environ)
        seconds = round(time.perf_counter() - start, 1)
        if done.returncode == 2:  # as for a budget that is too small
            return {"score": None, "seconds": seconds, "refused": done.stderr.splitlines()[-1]}
        if done.returncode:
            sys.exit(done.stderr)
        result = result_of(run := evorl_ext.load_run(out)) | {"seconds": seconds} | course_of(run)
        limits = run.summary.get("limits", {})
        if run.summary["test_episodes"] < (episodes := _FOR_LIMITS if limits else _FEWEST):
            evaluate = [*command, "evaluate", str(out), "--json", "--episodes", str(episodes), "--seed", "999"]
            fresh = json.loads(subprocess.check_output(evaluate, env=environ))
            result |= {"score": fresh["mean_return"]} | {key: fresh[key] for key in _KEPT if key in fresh}
            checked: Any = {name: limit | {"fresh": fresh["limits"][name]["value"]} for name, limit in limits.items()}
            result |= {"limits": checked} if limits else {}
    return result


def _peers_python(folder: Path) -> Path:
    """That of an environment of their own."""
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    packages = ZOO, "sbx-rl", "gymnasium[mujoco]", f"mujoco=={version('mujoco')}"
    subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
    return python


def by_a_peer(peer: str, overrides: list[str], peers: Path) -> Result:
    given = dict(word.split("=") for word in overrides)
    arguments = peer, given["env"].removeprefix("gymnasium:"), given["seed"], given["budget.minutes"]
    printed = subprocess.check_output([_peers_python(peers), "-P", FOLDER / "peer.py", *arguments], text=True)
    return json.loads(printed.splitlines()[-1])


def by_the_zoo(overrides: list[str], peers: Path) -> Result:
    """Its time has no evaluation in it."""
    given, python = dict(word.split("=") for word in overrides), _peers_python(peers)
    with tempfile.TemporaryDirectory() as scratch:
        command = ["-m", "rl_zoo3.train", "--algo", "sac", "--env", given["env"], "--seed", given["seed"]]
        start = time.perf_counter()
        subprocess.run([python, *command, "--eval-freq", "-1", "--device", "cpu"], cwd=scratch, check=True)
        seconds = round(time.perf_counter() - start, 1)
        (model,) = Path(scratch).rglob(f"{given['env']}.zip")
        scored = subprocess.check_output([python, "-c", _SCORE_SB3, model, given["env"]], text=True)
    return {"score": float(scored.split()[-1]), "seconds": seconds}
