"""How well fitted Q evaluation chooses: train with no simulator, then score every member in one.

    python scripts/study_fqe.py DATASET [key=value ...] [--seeds 1 2 3] [--env gymnax:Pendulum-v1]

"Blind" is the members' mean true return: what choosing one at random would score.
"""

import argparse
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import evorl_ext
from evorl_ext.envs.make import make_env
from evorl_ext.population.devices import request_cpu_devices
from evorl_ext.storage.folder import RunFolder
from evorl_ext.workflows.episodes import run_episodes

EPISODES = 1000


def spearman(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.corrcoef(a.argsort().argsort(), b.argsort().argsort())[0, 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--preset", default="pbt-rebrac-pendulum")
    parser.add_argument("--env", default="gymnax:Pendulum-v1")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    args = parser.parse_args()

    request_cpu_devices()  # making the environment starts JAX
    env = make_env(args.env)
    play = jax.jit(lambda policy: run_episodes(env, policy, jax.random.key(0), EPISODES).returns.mean())
    for seed in args.seeds:
        keys = [f"data.path={args.dataset}", "env=null", "fitness.method=fqe", f"seed={seed}", *args.overrides]
        with tempfile.TemporaryDirectory() as scratch:
            start = time.perf_counter()
            run = evorl_ext.train(args.preset, keys, out=Path(scratch), quiet=True)
            seconds = time.perf_counter() - start
            *_, last = RunFolder(run.path).metrics()
            healthy = {member: fitness for member, fitness in enumerate(last["fitness"]) if fitness is not None}
            true = {member: float(play(run.policy(member))) for member in healthy}
        returns = np.array(list(true.values()))
        print(
            f"seed {seed}: chosen {true[run.summary['best_member']]:.1f}, best {returns.max():.1f}, "
            f"blind {returns.mean():.1f}, worst {returns.min():.1f}, "
            f"Spearman {spearman(np.array(list(healthy.values())), returns):.2f}, {seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
