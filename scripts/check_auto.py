"""Run auto under a time budget, through the command, and hold it against a target or a rival.

    python scripts/check_auto.py targets [--only NAME ...] [--data FOLDER] [--share 1] [--warm]
    python scripts/check_auto.py presets [--only PRESET ...]
    python scripts/check_auto.py sb3 [--only ID ...]

targets: a score within so many minutes. --data names the folder of the public datasets.
         --share gives auto only that share of the minutes.
presets: a hand-tuned preset, then auto with that run's wall time and 30 s more. One needs the playground extra.
sb3:     Stable-Baselines3's SAC with RL Zoo's settings, then auto within a fifth of its wall time.

Times are whole processes', with an empty compile cache unless --warm has filled it first.
Each result is saved as it comes, and the command goes on from those.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from suites import sb3
from suites.tasks import (
    ACROBOT,
    BLIND_CARTPOLE,
    BREAKOUT,
    CAR,
    CARTPOLE,
    HOPPER,
    PENDULUM,
    REACHER,
    REACTOR,
    STEPPED_CAR,
)

from evorl_ext.config.layers import stack

# The task, the minutes (0 is no limit), and the least score.
TARGETS: dict[str, tuple[dict[str, Any], float, float]] = {
    "pendulum": (PENDULUM, 3, -160),
    "mountain-car": (CAR, 3, 90),
    "reacher": (REACHER, 3, 66),
    "reactor": (REACTOR, 3, -20),
    "random-file": (PENDULUM | {"data.path": "d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5"}, 3, -160),
    "replay-file": (PENDULUM | {"data.path": "d3rlpy-pendulum-replay/pendulum_v1.1.0.h5"}, 3, -160),
    "expert-file": (PENDULUM | {"data.path": "imitation-pendulum/final.npz"}, 3, -175),
    "hopper": (HOPPER, 10, 2000),
    "cartpole": (CARTPOLE, 3, 490),
    "acrobot": (ACROBOT, 3, -85),
    "discrete-mountain-car": (STEPPED_CAR, 3, -125),
    "cartpole-replay-file": (CARTPOLE | {"data.path": "d3rlpy-cartpole-replay/cartpole_v1.1.0.h5"}, 3, 450),
    "cartpole-random-file": (CARTPOLE | {"data.path": "d3rlpy-cartpole-random/cartpole_random_v1.1.0.h5"}, 3, 300),
    "cartpole-expert-file": (CARTPOLE | {"data.path": "imitation-cartpole/final.npz"}, 3, 480),
    "acrobot-file": (ACROBOT | {"data.path": "coach-acrobot-csv/acrobot_dataset.csv"}, 3, -120),
    "breakout": (BREAKOUT, 15, 25),
    "memory": (BLIND_CARTPOLE | {"agent.memory": "gru"}, 5, 475),
    "no-memory": (BLIND_CARTPOLE | {"agent.memory": "none"}, 5, 100),  # which it should not reach
    "gymnasium-pendulum": ({"env": "gymnasium:Pendulum-v1"}, 3, -160),
    "gymnasium-cartpole": ({"env": "gymnasium:CartPole-v1"}, 3, 490),
    "gymnasium-reactor": ({"env": "gymnasium:suites.hosted:Reactor-v0"}, 3, -20),
    "lander": ({"env": "gymnasium:LunarLander-v3"}, 10, 200),
    "continuous-lander": ({"env": "gymnasium:LunarLanderContinuous-v3"}, 10, 200),
    "gymnasium-hopper": ({"env": "gymnasium:Hopper-v5"}, 20, 2000),
    "few-steps": ({"env": "gymnasium:Pendulum-v1", "budget.env_steps": 10_000}, 0, -200),
}
PRESETS = ["pbt-sac-pendulum", "pbt-rebrac-pendulum", "pbt-sac-inverted-pendulum", "pbt-sac-hopper"]
PRESETS += ["pbt-sac-cartpole-balance"]
PRESETS += ["ga-rnn-cartpole", "ga-rnn-acrobot", "es-rnn-cartpole-no-velocity"]
_OVERRUN = 1.15  # the most by which a time budget is missed
_FEWEST = 50  # episodes that a score rests on
NAMES = {"targets": list(TARGETS), "presets": PRESETS, "sb3": ["Pendulum-v1", "MountainCarContinuous-v0"]}


def train(preset: str, given: dict[str, Any], cache: str | None = None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        words = [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in given.items()]
        path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
        environ = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache or f"{scratch}/cache", "PYTHONPATH": path}
        command = [sys.executable, "-m", "evorl_ext", "train", preset, *words]
        if cache and not os.path.exists(cache):
            with subprocess.Popen(
                [*command, "--out", f"{scratch}/first"], stderr=subprocess.PIPE, env=environ
            ) as first:
                next((line for line in first.stderr or () if line.startswith((b"The budget allows", b"round "))), None)
                first.kill()
        start = time.perf_counter()
        done = subprocess.run([*command, "--out", f"{scratch}/run"], capture_output=True, text=True, env=environ)
        seconds = round(time.perf_counter() - start, 1)
        if done.returncode == 2:  # as for a budget that is too small
            return {"score": None, "seconds": seconds, "refused": done.stderr.splitlines()[-1]}
        if done.returncode:
            sys.exit(done.stderr)
        summary = json.loads(Path(scratch, "run/summary.json").read_text())
        if summary["test_episodes"] < _FEWEST:
            command = [
                *command[:3],
                "evaluate",
                f"{scratch}/run",
                "--json",
                "--episodes",
                str(_FEWEST),
                "--seed",
                "999",
            ]
            scored = subprocess.run(command, capture_output=True, env=environ, check=True)
            summary["test_return"] = json.loads(scored.stdout)["mean_return"]
    baseline = max(summary["baselines"][own]["mean_return"] for own in ("random", "constant"))
    kept = {key: summary[key] for key in ("agent", "updates", "env_steps", "evaluation_steps", "compile_seconds")}
    return {"score": summary["test_return"], "seconds": seconds, "baseline": baseline} | kept


def trial(kind: str, name: str, seed: int, args: argparse.Namespace) -> dict[str, Any]:
    rival: dict[str, Any]
    if kind == "targets":
        task, minutes, score = TARGETS[name]
        task = task | ({"data.path": str(args.data / task["data.path"])} if "data.path" in task else {})
        minutes, rival = minutes * args.share, {"score": score}
    elif kind == "presets":
        preset, rival = stack(name)[0], train(name, {"seed": seed})
        task = {key: preset[key] for key in ("env", "env_options") if key in preset}
        task |= {"data.collect_episodes": preset["data"]["collect_episodes"]} if "data" in preset else {}
        minutes = (rival["seconds"] + 30) / 60
    else:
        rival = sb3.train(args.peers, name, seed)
        task, minutes = {"env": f"gymnax:{name}"}, rival["seconds"] / 5 / 60 / _OVERRUN
    minutes = round(minutes, 2)
    given = task | {"seed": seed} | ({"budget.minutes": minutes} if minutes else {})
    cache = f"{args.out}.cache/{name}" if args.warm else None
    return {"rival": rival, "minutes": minutes, "warm": args.warm, "auto": train("auto", given, cache)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=list(NAMES))
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--share", type=float, default=1.0)
    parser.add_argument("--warm", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("studies/auto.jsonl"))
    parser.add_argument("--peers", type=Path, default=Path(".venv-sb3"), help="where to install Stable-Baselines3")
    args = parser.parse_args()
    names = args.only or [name for name in NAMES[args.kind] if args.data or not name.endswith("-file")]
    if any(name.endswith("-file") for name in names) and not args.data:
        parser.error("those targets need --data")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.touch()
    for seed, name in itertools.product(args.seeds, names):
        case = {"kind": args.kind, "name": name, "seed": seed}
        saved = [line for line in args.out.read_text().splitlines() if json.loads(line).items() >= case.items()]
        if not saved:
            saved = [json.dumps(case | trial(args.kind, name, seed, args))]
            with open(args.out, "a") as file:
                print(saved[0], file=file)
        print(saved[0], flush=True)


if __name__ == "__main__":
    main()
