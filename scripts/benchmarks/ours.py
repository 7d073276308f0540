"""Our side of the benchmark."""

from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

import evorl_ext
from benchmarks.work import Work
from evorl_ext.benchmark.costs import work_of
from evorl_ext.build.experiment import Loaded
from evorl_ext.config.groups import MAIN
from evorl_ext.config.resolve import resolve
from evorl_ext.networks.heads import spread
from evorl_ext.reporter import Reporter
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.lifecycle import build_experiment
from evorl_ext.trees import Tree, select

# For each form of `backend/`, what to replace so that its plain form runs.
PLAIN: dict[str, tuple[str, Any]] = {
    "gradients": ("evorl_ext.networks.network.tuned_mlp.applies", lambda: False),
    "branch": ("evorl_ext.agents.base.control.when", lambda flag, change, value: select(flag, change(value), value)),
    "scatter": ("evorl_ext.networks.heads.scatter", spread),
}


def rounds(config: list[str], flops: bool = False, without: str | None = None) -> Work:
    """Whole rounds, with evaluation, selection and mutation."""
    if without is not None:
        mock.patch(*PLAIN[without]).start()
    workflow: Any
    workflow, inputs = evorl_ext.make_workflow(config[0], config[1:])
    init = jax.jit(workflow.init)
    state = init(jax.random.key(0), inputs)
    step = jax.jit(workflow.step, donate_argnums=0).lower(state).compile()
    each: float = work_of(workflow)[0]
    if flops:
        each *= update_flops(state, workflow.groups[0].trainer.batch_size) / 1e9

    def one_round() -> float:
        nonlocal state
        state, _ = jax.block_until_ready(step(state))
        return workflow.population.size * each

    def learn(state: Tree) -> Iterator[Any]:
        while True:
            state, metrics = step(state)
            yield metrics.fitness

    memory: Any = step.memory_analysis()
    facts = {
        "member_bytes": sum(leaf.nbytes for leaf in jax.tree.leaves(state.members)),
        "working_bytes_per_device": memory.temp_size_in_bytes,
    }
    return Work(one_round, lambda seed: learn(init(jax.random.key(seed), inputs)), facts)


def on_host(task: str, width: int, batch: int, steps: int) -> Work:
    """Rounds of one member in a Gymnasium task, with no scoring."""
    agent = {"name": "sac", "critic": "scalar", "hidden_sizes": [width, width], "batch_size": batch, "actor_period": 1}
    config = {"env": f"gymnasium:{task}", "agent": agent, "population.size": 1, "fitness.method": "none"}
    config |= {"online": {"num_envs": 1, "random_steps": 100}, "pbt": {"updates_per_round": steps, "exploit": "none"}}
    experiment, compiler = build_experiment(resolve(config)[0], Loaded(), Reporter()), Compiler(Reporter())
    workflow, inputs = experiment.workflow, experiment.inputs(experiment.config)
    state = compiler.run(workflow.start(0, inputs, plays=True))._replace(inputs=inputs)

    def one_round() -> float:
        nonlocal state
        state, _ = jax.block_until_ready(workflow.advance(state, 1, compiler.run))
        return steps

    return Work(one_round)


def update_flops(state: Tree, batch_size: int) -> float:
    """The products that ReBRAC or SAC cannot do without. Evaluation, norms and the optimiser count for nothing."""

    def layers(params: Tree) -> tuple[int, int]:
        """Two operations a weight, for a pass through all layers, and through all but the first."""
        kernels = [params[name]["kernel"] for name in sorted(params) if "dense" in name]
        sizes = [2 * batch_size * kernel.size // len(kernel) for kernel in kernels]  # there is a row per member
        return sum(sizes), sum(sizes[1:])

    agent = state.members[MAIN].agent
    actor, actor_inner = layers(agent.actor.variables["params"])
    critic, critic_inner = layers(agent.critics.variables["params"][0])
    target, critics = actor + 2 * critic, 2 * (2 * critic + critic_inner)
    actor_step = 2 * actor + actor_inner + 2 * (critic + critic_inner)
    period = state.hyperparams["policy_freq" if "policy_freq" in state.hyperparams else "actor_period"]
    return target + critics + actor_step / float(period[0])


def product(size: int) -> Work:
    """A product on each device. XLA spreads a single CPU device's over all the cores."""
    matrices = [jax.device_put(jnp.ones((size, size), jnp.float32), device) for device in jax.local_devices()]

    def multiply() -> float:
        return len(jax.block_until_ready([matrix @ matrix for matrix in matrices])) * 2 * size**3 / 1e9

    return Work(multiply)
