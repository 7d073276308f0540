"""One SAC member's steps a second in a Gymnasium task, against Stable-Baselines3's, in turns.

    python scripts/benchmark_gymnasium.py [--width 64] [--batch 128]

Both have two hidden layers, two scalar critics, one environment, and a critic and an actor update for each step.
Ours also has a LayerNorm in each hidden layer. Neither scores its policy, and each may use every core.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from suites import sb3

import evorl_ext

_WARM_UP = 2  # turns, in which ours compiles
_RIVAL = """
import sys, time
from stable_baselines3 import SAC

task, (width, batch, steps) = sys.argv[1], map(int, sys.argv[2:])
model = SAC("MlpPolicy", task, batch_size=batch, policy_kwargs={"net_arch": [width, width]}, device="cpu")
for _ in sys.stdin:
    start = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    print(steps / (time.perf_counter() - start), flush=True)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--task", default="Hopper-v5")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--steps", type=int, default=512, help="in a turn")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--peers", type=Path, default=Path(".venv-sb3"), help="where to install Stable-Baselines3")
    args = parser.parse_args()
    agent = {"name": "sac", "critic": "scalar", "hidden_sizes": [args.width] * 2, "batch_size": args.batch}
    config = {
        "env": f"gymnasium:{args.task}",
        "population": {"size": 1},
        "agent": agent | {"actor_period": 1},
        "online": {"num_envs": 1, "updates_per_step": 1, "random_steps": 100},
        "pbt": {"rounds": _WARM_UP + args.repeats, "updates_per_round": args.steps, "exploit": "none"},
        "fitness": {"method": "none", "test_episodes": 2},
    }
    command = [sb3.installed(args.peers), "-c", _RIVAL, args.task, args.width, args.batch, args.steps]
    rival: Any = subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    rates, start = [], time.perf_counter()

    def take_turns(_: Any) -> None:
        nonlocal start
        ours = args.steps / (time.perf_counter() - start)
        print(file=rival.stdin, flush=True)
        rates.append((ours, float(rival.stdout.readline())))
        start = time.perf_counter()

    with rival, tempfile.TemporaryDirectory() as scratch:
        evorl_ext.train(config, out=scratch, quiet=True, callback=take_turns)
    ours, theirs = map(statistics.median, zip(*rates[_WARM_UP:], strict=True))
    ratios = [own / other for own, other in rates[_WARM_UP:]]
    print(f"{ours:,.0f} steps/s against {theirs:,.0f}: ", end="")
    print(f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
