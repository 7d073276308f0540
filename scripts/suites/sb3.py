"""Stable-Baselines3's SAC, trained by RL Zoo's own command in an environment of its own."""

import subprocess
import tempfile
import time
import venv
from importlib.metadata import version
from pathlib import Path
from typing import Any

_SCORE = """
import sys
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

print(evaluate_policy(SAC.load(sys.argv[1]), make_vec_env(sys.argv[2], 50, seed=10**6), 500)[0])
"""


def installed(peers: Path) -> Path:
    """Its Python."""
    python = peers.absolute() / "bin" / "python"
    if not python.exists():
        venv.create(peers, with_pip=True)
        mujoco = f"mujoco=={version('mujoco')}"
        subprocess.run([python, "-m", "pip", "install", "-q", "rl_zoo3", "gymnasium[mujoco]", mujoco], check=True)
    return python


def train(peers: Path, env_id: str, seed: int) -> dict[str, Any]:
    """Its time has no evaluation in it."""
    python = installed(peers)
    with tempfile.TemporaryDirectory() as scratch:
        command = ["-m", "rl_zoo3.train", "--algo", "sac", "--env", env_id, "--seed", str(seed), "--eval-freq", "-1"]
        start = time.perf_counter()
        subprocess.run([python, *command, "--device", "cpu"], cwd=scratch, check=True, capture_output=True)
        seconds = round(time.perf_counter() - start, 1)
        (model,) = Path(scratch).rglob(f"{env_id}.zip")
        scored = subprocess.run([python, "-c", _SCORE, model, env_id], check=True, capture_output=True, text=True)
    return {"score": float(scored.stdout.split()[-1]), "seconds": seconds}
