"""What a round costs, against the population's size."""

from typing import Any, NamedTuple

from evorl_ext.backend.timing import seconds_per_call
from evorl_ext.build.experiment import Loaded
from evorl_ext.config.resolve import resolve
from evorl_ext.reporter import Reporter
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.launch import Launch
from evorl_ext.runs.lifecycle import build_experiment
from evorl_ext.workflows.online import RolloutTrainer

SIZES = (1, 80, 8, 512)  # the most telling first, in case time runs out
_SECONDS = 1.5  # for timing each


class Workload(NamedTuple):
    """A preset, with rounds that are short enough for 512 members on a CPU."""

    preset: str
    overrides: tuple[str, ...]
    fewest: int = 1  # members


WORKLOADS = {
    "SAC": Workload(
        "pbt-sac-pendulum", ("pbt.updates_per_round=100", "fitness.episodes=8", "online.buffer_size=500000")
    ),
    "PPO": Workload("pbt-ppo-cartpole", ("pbt.updates_per_round=64", "fitness.episodes=8")),
    "ReBRAC": Workload(
        "pbt-rebrac-pendulum", ("pbt.updates_per_round=100", "fitness.episodes=8", "data.collect_episodes=20")
    ),
    "Neuroevolution": Workload("ga-rnn-cartpole", ("evolution.eval_steps=500", "evolution.episodes=1"), fewest=2),
}


def work_of(workflow: Any) -> tuple[int, str]:
    """What one member does in a round, and its unit."""
    if hasattr(workflow, "rollout"):
        return workflow.rollout.steps * workflow.rollout.lanes, "steps"
    trainer = workflow.groups[0].trainer
    if isinstance(trainer, RolloutTrainer):
        return trainer.cycles * trainer.num_envs * trainer.cycle_steps, "steps"
    return trainer.updates, "updates"


def cost(workload: Workload, members: int) -> dict[str, Any]:
    """Of a whole round as a run has it: copying, mutating, training and scoring."""
    config, _ = resolve(workload.preset, [*workload.overrides, f"population.size={members}"])
    experiment, compiler = build_experiment(config, Loaded(), Reporter()), Compiler(Reporter())
    workflow = experiment.workflow
    state = Launch(experiment, compiler, scorer=None, resuming=False).first_state(config, 1, stored=None)

    def one_round() -> Any:
        nonlocal state
        state, metrics = workflow.advance(state, 1, compiler.run)
        return state, metrics

    seconds, (work, unit) = seconds_per_call(one_round, _SECONDS), work_of(workflow)
    return {
        "round_seconds": seconds,
        "rate": members * work / seconds,
        "unit": f"{unit}/s",
        "compile_seconds": compiler.seconds,
        "layout": workflow.population.layout,
    }
