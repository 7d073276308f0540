"""Trains on a log with no simulator, and then scores every member in the true one."""

from pathlib import Path
from typing import Any

import jax

import evorl_ext
from evorl_ext.config.layers import stack
from suites.plants import PLANTS
from suites.schema import Result, Task
from suites.trials import finished

_EPISODES = 500


def plain_fqe(run: evorl_ext.Run, policies: list[Any]) -> list[float]:
    """Each policy's estimate, with the defaults and no guards."""
    keys = {"fitness.guards": False, "pbt.rounds": 1, "population.devices": 1}
    workflow, inputs = evorl_ext.make_workflow(run.path / "config.yaml", keys)
    fqe, task, agent = workflow.groups[0].fitness, inputs.task, workflow.groups[0].trainer.agent

    @jax.jit
    def estimate(actor_params: Any, task: Any) -> jax.Array:
        def act(key: jax.Array, obs: jax.Array) -> jax.Array:
            return policies[0].actor(actor_params, obs, ())[0]

        return fqe.values(jax.random.key(0), agent, act, task.table, task.fitness).mean()

    return [float(estimate(policy.params, task)) for policy in policies]


def trial(task: Task, preset: str, overrides: list[Any], seed: int, out: Path) -> Result:
    if task.plant:
        plant = PLANTS[task.plant]
        out.parent.mkdir(parents=True, exist_ok=True)
        env, overrides = plant.env(), [*overrides, plant.write_log(out.parent / "log.csv", seed)]
        logged = float(plant.played(10_000, _EPISODES, env.max_steps)[2].sum(axis=1).mean())
    else:
        env = evorl_ext.make_env(task.true_env)
        logged = float(evorl_ext.load_dataset(stack({}, overrides)[0]["data"]["path"]).episode_returns.mean())
    run = finished(preset, overrides, out)
    summary, size = run.summary, run.config["population"]["size"]
    policies = [run.policy(member) for member in range(max(size, summary["best_member"] + 1))]
    play = jax.jit(lambda policy: evorl_ext.run_episodes(env, policy, jax.random.key(0), _EPISODES).returns.mean())
    kept = {key: summary[key] for key in ("verdict", "best_member", "fittest_member", "assessment", "seconds")}
    true = [round(float(play(policy)), 2) for policy in policies]
    return kept | {"logged": round(logged, 2), "true": true, "plain_fqe": plain_fqe(run, policies[:size])}
