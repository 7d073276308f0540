"""A whole PBT search as one compiled program, from the pure `init` and `step`.

python scripts/train_jitted.py [key=value ...]
"""

import sys
from typing import Any

import jax

import evorl_ext

ROUNDS = 8
workflow, inputs = evorl_ext.make_workflow("pbt-sac-pendulum", [f"pbt.rounds={ROUNDS}", *sys.argv[1:]])


@jax.jit
def search(key: jax.Array, inputs: Any) -> tuple[Any, Any]:
    state = workflow.init(key, inputs)
    return jax.lax.scan(lambda state, _: workflow.step(state), state, length=ROUNDS)


state, history = jax.device_get(search(jax.random.key(0), inputs))
for number, fitness in enumerate(history.fitness, 1):
    print(f"round {number}: best fitness {fitness.max():.1f}")
print(f"the winner's discount: {state.hyperparams['discount'][state.fitness.argmax()]:.4f}")
