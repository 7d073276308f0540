"""Trains a peer with RL Zoo's settings for some minutes, and prints its result. It runs in the peers' environment.

python peer.py LIBRARY-ALGORITHM ENV SEED MINUTES
"""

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
_LIBRARIES = {"sb3": "stable_baselines3", "sbx": "sbx"}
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


def main(peer: str, env: str, seed: str, minutes: str) -> None:
    began = time.perf_counter()
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    library, algorithm = peer.split("-")
    kind = getattr(importlib.import_module(_LIBRARIES[library]), _CLASSES[algorithm])
    model = kind(env=env, seed=int(seed), device="cpu", **zoo_settings(algorithm, env))
    ends: list[tuple[float, float]] = []  # each training episode's time and return

    def goes_on(names: dict[str, Any], _: Any) -> bool:
        now = time.perf_counter() - began
        ends.extend((now, float(info["episode"]["r"])) for info in names["infos"] if "episode" in info)
        return now < 60 * float(minutes)

    model.learn(10**9, callback=goes_on)
    seconds = round(time.perf_counter() - began, 1)
    score, _ = evaluate_policy(model, make_vec_env(env, 10, seed=10**6), _EPISODES)
    result = {"score": float(score), "seconds": seconds, "env_steps": model.num_timesteps}
    print(json.dumps(result | {"curve": curve_of(ends, seconds)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
