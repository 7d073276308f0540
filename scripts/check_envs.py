"""Take one step in every environment that an error message can suggest.

    python scripts/check_envs.py [gymnax brax playground gymnasium] [--download]

Each must step, or be refused with a message. The exit status is 1 if one does neither.
"""

import argparse
import importlib
import sys
import warnings

import jax
import numpy as np

from evorl_ext import Box, InputError, make_env
from evorl_ext.envs.gymnasium import HostEnv, registered
from evorl_ext.errors import import_extra

FAMILIES = ("gymnax", "brax", "playground", "gymnasium")


def names(family: str) -> list[str]:
    if family == "gymnasium":
        registered("")
        return list(importlib.import_module("gymnasium").registry)
    if family == "playground":
        return list(import_extra("mujoco_playground", "playground").dm_control_suite.ALL_ENVS)
    if family == "brax":
        return list(importlib.import_module("evorl_ext.envs.brax").NAMES)
    return list(importlib.import_module("gymnax").registered_envs)


def one_step(family: str, name: str) -> float:
    """Its reward."""
    env = HostEnv(name, max_steps=10) if family == "gymnasium" else make_env(f"{family}:{name}")
    action = np.asarray((env.actions.low + env.actions.high) / 2 if isinstance(env.actions, Box) else np.int32(0))
    if isinstance(env, HostEnv):
        (simulator,) = env.instances(1)
        return env.step(simulator, action)[1]
    return float(
        jax.jit(lambda key: env.step(key, env.reset(key), jax.numpy.asarray(action))[1].reward)(jax.random.key(0))
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", default=FAMILIES)
    parser.add_argument("--download", action="store_true", help="let gymnax fetch MNIST")
    args = parser.parse_args()
    jax.config.update("jax_disable_most_optimizations", True)  # each program runs once
    warnings.simplefilter("ignore")
    failed = 0
    for family in args.families:
        for name in names(family):
            try:
                skipped = "MNIST" in name and not args.download
                result = "skipped" if skipped else "steps" if np.isfinite(one_step(family, name)) else "FAILS: NaN"
            except InputError as error:
                result = f"refused: {error}"
            except Exception as error:
                result = f"FAILS: {error!r}"
            failed += result.startswith("FAILS")
            print(f"{family}:{name} {result}", flush=True)
            jax.clear_caches()
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
