"""Times `auto` and brax's own PPO to a running Ant. Each time is from that side's start, so it includes compiling.

python -m benchmarks.ant [--minutes 4] [--out ant.json]
"""

import argparse
import contextlib
import json
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

import evorl_ext
from evorl_ext import version

RUNNING = 4000  # standing earns about 1,000, and each metre a second as much again
BACKEND = "positional"
# For the Ant, from brax's training notebook.
BRAX_PPO: dict[str, Any] = {
    "num_timesteps": 50_000_000,
    "num_evals": 10,
    "reward_scaling": 10,
    "episode_length": 1000,
    "normalize_observations": True,
    "unroll_length": 5,
    "num_minibatches": 32,
    "num_updates_per_batch": 4,
    "discounting": 0.97,
    "learning_rate": 3e-4,
    "entropy_cost": 1e-2,
    "num_envs": 4096,
    "batch_size": 2048,
}
Record = Callable[[float], bool]  # takes a score, and says whether that side is done


class _EnoughError(Exception):
    """brax's loop has no other way out."""


def _replicated(tree: Any, devices: list[Any]) -> Any:
    """brax calls `jax.device_put_replicated`, which JAX has dropped."""
    rows = jax.sharding.NamedSharding(jax.sharding.Mesh(np.array(devices), ("i",)), jax.sharding.PartitionSpec("i"))
    return jax.tree.map(lambda leaf: jax.device_put(jax.numpy.stack([leaf] * len(devices)), rows), tree)


def by_brax(record: Record, minutes: float, settings: Mapping[str, Any] = BRAX_PPO) -> None:
    from brax import envs
    from brax.training.agents.ppo import train as ppo

    def progress(steps: int, metrics: Mapping[str, Any]) -> None:
        if record(float(metrics["eval/episode_reward"])):
            raise _EnoughError

    vars(jax).setdefault("device_put_replicated", _replicated)
    with contextlib.suppress(_EnoughError):
        ppo.train(envs.get_environment("ant", backend=BACKEND), progress_fn=progress, seed=1, **settings)


def by_auto(record: Record, minutes: float) -> None:
    def progress(line: dict[str, Any]) -> bool:
        return record(max((score for score in line["fitness"] if score is not None), default=0.0))

    keys = {"env": "brax:ant", "env_options.backend": BACKEND, "budget.minutes": minutes, "seed": 1}
    with tempfile.TemporaryDirectory() as folder:
        evorl_ext.train("auto", keys, folder, callback=progress)


def race(name: str, side: Callable[[Record, float], None], minutes: float, figures: dict[str, Any], out: Path) -> None:
    began, result = time.perf_counter(), figures.setdefault(name, {"seconds_to_run": None, "curve": []})

    def record(score: float) -> bool:
        seconds = round(time.perf_counter() - began, 1)
        result["curve"].append([seconds, score])
        if score >= RUNNING:
            result["seconds_to_run"] = seconds
        out.write_text(json.dumps(figures, indent=2) + "\n")
        return score >= RUNNING or seconds > 60 * minutes

    side(record, minutes)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=4, help="for each side")
    parser.add_argument("--out", type=Path, default=Path("ant.json"))
    options = parser.parse_args(argv)
    if options.out.exists():
        parser.error(f"--out: {options.out} exists already")
    figures = {"device": jax.devices()[0].device_kind, "commit": version.commit(), "running": RUNNING}
    for name, side in (("brax", by_brax), ("auto", by_auto)):
        race(name, side, options.minutes, figures, options.out)


if __name__ == "__main__":
    main()
