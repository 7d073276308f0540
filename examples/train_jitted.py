"""A whole PBT search as one compiled program, from the pure `init` and `step`.

python examples/train_jitted.py [key=value ...]

The seed and the number of rounds are this script's own, not the config's.
"""

import sys
from typing import Any

import jax
import numpy as np

import evorl_ext

SEED, ROUNDS = 0, 8
workflow, inputs = evorl_ext.make_workflow("pbt-sac-pendulum", [*sys.argv[1:], f"pbt.rounds={ROUNDS}"])


@jax.jit
def search(key: jax.Array, inputs: Any) -> tuple[Any, Any]:
    state = workflow.init(key, inputs)
    return jax.lax.scan(lambda state, _: workflow.step(state), state, length=ROUNDS)


state, history = jax.device_get(search(jax.random.key(SEED), inputs))
for number, fitness in enumerate(history.fitness, 1):
    print(f"round {number}: best fitness {np.nanmax(fitness):.1f}")
print(f"the winner's discount: {state.hyperparams['discount'][np.nanargmax(state.fitness)]:.4f}")
