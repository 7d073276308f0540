"""Play every member of the study of logs in the true simulator, which its runs never saw, and keep the results.

PYTHONPATH=scripts python scripts/judge_logs.py studies/logs
"""

import argparse
from pathlib import Path
from typing import Any

import jax
from results import stored
from tasks.plants import PLANTS

import evorl_ext

_EPISODES = 500
_SIMULATORS = {"pendulum": "gymnax:Pendulum-v1", "cartpole": "gymnax:CartPole-v1"}  # of the public files


def _plain_fqe(run: evorl_ext.Run, policies: list[Any]) -> list[float]:
    """Each policy's estimate, with the defaults and no guards."""
    keys = {"fitness.guards": False, "pbt.rounds": 1, "population.devices": 1}
    workflow, inputs = evorl_ext.make_workflow(run.path / "config.yaml", keys)
    fqe, task, agent = workflow.groups[0].fitness, inputs.task, workflow.groups[0].trainer.agent

    @jax.jit
    def estimate(actor_params: Any, task: Any) -> jax.Array:
        def act(key: jax.Array, obs: jax.Array) -> jax.Array:
            return policies[0].actor(actor_params, obs, ())[0]

        return fqe.values(jax.random.key(0), agent, act, task.table, task.fitness).mean()

    return [round(float(estimate(policy.params, task)), 3) for policy in policies]


def _truth(task: str, run: evorl_ext.Run) -> tuple[evorl_ext.Env, float]:
    """The simulator that wrote a log, and the return of the controller in it."""
    if plant := PLANTS.get(task.removesuffix(stored.SET_ASIDE)):
        env = plant.env()
        return env, float(plant.played(10_000, _EPISODES, env.max_steps)[2].sum(axis=1).mean())
    logged = evorl_ext.load_dataset(run.config["data"]["path"]).episode_returns.mean()
    return evorl_ext.make_env(_SIMULATORS[task.partition("-")[0]]), float(logged)


def judged(task: str, run: evorl_ext.Run) -> dict[str, Any]:
    (env, logged), summary, size = _truth(task, run), run.summary, run.config["population"]["size"]
    policies = [run.policy(member) for member in range(max(size, summary["best_member"] + 1))]
    play = jax.jit(lambda policy: evorl_ext.run_episodes(env, policy, jax.random.key(0), _EPISODES).returns.mean())
    return {key: summary[key] for key in ("verdict", "best_member", "fittest_member")} | {
        "logged": round(logged, 2),
        "true": [round(float(play(policy)), 2) for policy in policies],
        "plain_fqe": _plain_fqe(run, policies[:size]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", type=Path)
    study = evorl_ext.load_study(parser.parse_args().study)
    known = {(stored.key_of(result), result["commit"]) for result in stored.results("logs")}
    for result in stored.results_of(study):
        if (stored.key_of(result), result["commit"]) not in known:
            stored.keep("logs", [result | judged(result["task"], study.run(*stored.key_of(result)))])
