"""What an environment's steps and resets cost on one device, in the batches that a member uses.

    python scripts/profile_physics.py [ENV] [--backend spring] [--envs 8 16 64]

Random actions end a hopper's episode every 20 steps or so, which is the worst case for resets.
"""

import argparse
import time
from typing import Any

import jax

from evorl_ext.envs.base import Env
from evorl_ext.envs.make import make_env

STEPS = 500


def steps_per_second(env: Env, count: int, resets: bool) -> float:
    def step(state: Any, key: jax.Array) -> Any:
        action = jax.random.uniform(key, (count, env.actions.size), minval=-1)
        return jax.vmap(env.step_and_reset if resets else env.step)(jax.random.split(key, count), state, action)[
            0
        ], None

    keys = jax.random.split(jax.random.key(0), STEPS)
    state = jax.jit(jax.vmap(env.reset))(jax.random.split(keys[0], count))
    run, best = jax.jit(lambda state: jax.lax.scan(step, state, keys)[0]).lower(state).compile(), float("inf")
    for _ in range(3):
        start = time.perf_counter()
        jax.block_until_ready(run(state))
        best = min(best, time.perf_counter() - start)
    return STEPS * count / best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("env", nargs="?", default="brax:hopper")
    parser.add_argument("--backend")
    parser.add_argument("--envs", type=int, nargs="+", default=[8, 16, 64])
    args = parser.parse_args()
    env = make_env(args.env, backend=args.backend)
    for count in args.envs:
        plain, resetting = (steps_per_second(env, count, resets) for resets in (False, True))
        print(f"{count:>4} environments: {plain:,.0f} steps/s, and {resetting:,.0f} with resets", flush=True)


if __name__ == "__main__":
    main()
