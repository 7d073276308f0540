"""Train another library with RL Zoo's settings for some minutes, and print a line for scripts/studies/peers.jsonl.

    python scripts/train_peer.py sbx-sac Walker2d-v5 [--minutes 30] [--seed 1]

Run it with a Python that has rl_zoo3, sbx-rl and gymnasium[mujoco]. It needs no evorl-ext.
"""

import argparse
import importlib
import itertools
import json
import statistics
import sys
import time
from importlib.resources import files
from typing import Any

import yaml

_CLASSES = {"sac": "SAC", "tqc": "TQC", "crossq": "CrossQ"}
_LIBRARIES = {"sb3": ("Stable-Baselines3", "stable_baselines3"), "sbx": ("SBX", "sbx")}  # with its module
_EPISODES, _POINTS = 50, 20


def zoo_settings(algorithm: str, env: str) -> dict[str, Any]:
    """Those for the newest version of the task that RL Zoo lists."""
    listed = yaml.safe_load((files("rl_zoo3") / "hyperparams" / f"{algorithm}.yml").read_text())
    versions = [name for name in listed if name.rpartition("-v")[0] == env.rpartition("-v")[0]]
    settings = dict(listed[max(versions)])
    del settings["n_timesteps"]
    if isinstance(settings.get("policy_kwargs"), str):  # RL Zoo writes these as Python
        settings["policy_kwargs"] = eval(settings["policy_kwargs"], {})
    return settings


def curve_of(ends: list[tuple[float, float]], seconds: float) -> list[list[float]]:
    """A point is the seconds so far, and the mean return of the episodes since the last point."""
    curve = []
    for _, part in itertools.groupby(ends, key=lambda end: int(end[0] / seconds * _POINTS)):
        times, returns = zip(*part, strict=True)
        curve.append([round(times[-1], 1), round(statistics.mean(returns), 1)])
    return curve


def main(peer: str, env: str, seed: int, minutes: float) -> None:
    began = time.perf_counter()
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    library, algorithm = peer.split("-")
    name, module = _LIBRARIES[library]
    kind = getattr(importlib.import_module(module), _CLASSES[algorithm])
    model = kind(env=env, seed=seed, device="cpu", **zoo_settings(algorithm, env))
    ends: list[tuple[float, float]] = []  # each training episode's time and return

    def goes_on(names: dict[str, Any], _: Any) -> bool:
        now = time.perf_counter() - began
        ends.extend((now, float(info["episode"]["r"])) for info in names["infos"] if "episode" in info)
        return now < 60 * minutes

    model.learn(10**9, callback=goes_on)
    seconds = round(time.perf_counter() - began, 1)
    score, _ = evaluate_policy(model, make_vec_env(env, 10, seed=10**6), _EPISODES)
    run = {"task": env.rpartition("-v")[0], "config": f"{name} {_CLASSES[algorithm]}", "seed": seed}
    spent = {"seconds": seconds, "env_steps": model.num_timesteps, "version": sys.modules[module].__version__}
    print(json.dumps(run | {"score": round(float(score), 3)} | spent | {"curve": curve_of(ends, seconds)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer", choices=["sb3-sac", "sbx-sac", "sbx-tqc", "sbx-crossq"])
    parser.add_argument("env")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=30)
    main(**vars(parser.parse_args()))
