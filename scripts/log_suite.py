"""How well auto chooses with no simulator: train on a log, then score every member in its true simulator.

    python scripts/log_suite.py [--data FOLDER] [--only NAME ...] [--seeds 1 2 3 4 5] [--updates 24000]

--data names the folder of the public datasets. Each result is saved as it comes, and the command goes on from those.

Regret is the best member's return less the chosen one's, as a share of the range from the worst member to the best.
"Plain FQE" picks among the same members by FQE with no guards, and "blind" is their mean.
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from suites.plants import PLANTS

import evorl_ext
from evorl_ext.population.devices import request_cpu_devices

PENDULUM, CARTPOLE = "gymnax:Pendulum-v1", "gymnax:CartPole-v1"
FILES = {
    "pendulum-random": (PENDULUM, "d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5"),
    "pendulum-replay": (PENDULUM, "d3rlpy-pendulum-replay/pendulum_v1.1.0.h5"),
    "pendulum-expert": (PENDULUM, "imitation-pendulum/final.npz"),
    "cartpole-random": (CARTPOLE, "d3rlpy-cartpole-random/cartpole_random_v1.1.0.h5"),
    "cartpole-replay": (CARTPOLE, "d3rlpy-cartpole-replay/cartpole_v1.1.0.h5"),
    "cartpole-expert": (CARTPOLE, "imitation-cartpole/final.npz"),
}
SET_ASIDE = ("two-taps", "pendulum-replay", "cartpole-replay")  # named before any tuning
EPISODES, WORSE = 500, 0.05


def plain_fqe(run: evorl_ext.Run, policies: list[Any]) -> list[float]:
    """Each policy's estimate, with the defaults and no guards."""
    keys = {"fitness.guards": False, "pbt.rounds": 1, "population.devices": 1}
    workflow, inputs = evorl_ext.make_workflow(run.path / "config.yaml", keys)
    fqe, task, agent = workflow.fitness, inputs.task, workflow.trainer.agent  # type: ignore[attr-defined]

    @jax.jit
    def estimate(actor_params: Any, task: Any) -> jax.Array:
        def act(key: jax.Array, obs: jax.Array) -> jax.Array:
            return policies[0].actor(actor_params, obs, ())[0]

        return fqe.values(jax.random.key(0), agent, act, task.table, task.fitness).mean()

    return [float(estimate(own.params, task)) for own in policies]


def trial(name: str, seed: int, args: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    if plant := PLANTS.get(name):
        env, keys = plant.env(), plant.write_log(scratch / "log.csv", seed)
        logged = float(plant.played(10_000, EPISODES, env.max_steps)[2].sum(axis=1).mean())
    else:
        env, keys = evorl_ext.make_env(FILES[name][0]), {"data.path": args.data / FILES[name][1]}
        logged = float(evorl_ext.load_dataset(keys["data.path"]).episode_returns.mean())
    keys |= {"env": None, "seed": seed, "budget.updates": args.updates}
    run = evorl_ext.train("auto", keys, scratch / "run", quiet=True)
    summary, size = run.summary, run.config["population"]["size"]
    policies = [run.policy(member) for member in range(max(size, summary["best_member"] + 1))]
    play = jax.jit(lambda policy: evorl_ext.run_episodes(env, policy, jax.random.key(0), EPISODES).returns.mean())
    kept = {key: summary[key] for key in ("verdict", "best_member", "fittest_member", "assessment", "seconds")}
    true = [round(float(play(own)), 2) for own in policies]
    return kept | {"logged": round(logged, 2), "true": true, "plain_fqe": plain_fqe(run, policies[:size])}


def scores(result: dict[str, Any]) -> dict[str, float]:
    true, estimates = np.array(result["true"]), np.nan_to_num(result["plain_fqe"], nan=-np.inf)
    members, chosen, spread = true[: len(estimates)], true[result["best_member"]], max(np.ptp(true), 1e-9)
    picks = {"Regret": chosen, "Plain FQE's": members[estimates.argmax()], "A blind pick's": members.mean()}
    said = result["verdict"] == "better"
    return {name: (true.max() - own) / spread for name, own in picks.items()} | {
        "Worse than the log": chosen < result["logged"] - WORSE * spread,
        "Said better": said,
        "Said it wrongly": said and chosen <= result["logged"],
        "The fittest was better": true[result["fittest_member"]] > result["logged"],
    }


def table(results: list[dict[str, Any]]) -> str:
    groups = {name: [own for own in results if own["name"] == name] for name in (*PLANTS, *FILES)}
    groups["**Set aside**"], groups["**All**"] = [own for own in results if own["name"] in SET_ASIDE], results
    rows = [["Log", "Runs", *scores(results[0])], ["---"] * (2 + len(scores(results[0])))]
    for name, own in groups.items():
        if own:
            each = np.array([list(scores(result).values()) for result in own], float)
            regrets, counts = (
                (f"{x:.0%}" for x in each[:, :3].mean(axis=0)),
                (f"{x:.0f}" for x in each[:, 3:].sum(axis=0)),
            )
            rows.append([name + " (set aside)" * (name in SET_ASIDE), str(len(own)), *regrets, *counts])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*PLANTS, *FILES])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--updates", type=int, default=24_000)
    parser.add_argument("--out", type=Path, default=Path("studies/logs.jsonl"))
    args = parser.parse_args()
    names = args.only or [*PLANTS, *(FILES if args.data else ())]
    if set(names) & set(FILES) and not args.data:
        parser.error("those logs need --data")
    request_cpu_devices()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.touch()
    results = list(map(json.loads, args.out.read_text().splitlines()))
    for name, seed in itertools.product(names, args.seeds):
        if not any((own["name"], own["seed"]) == (name, seed) for own in results):
            with tempfile.TemporaryDirectory() as scratch:
                results.append({"name": name, "seed": seed} | trial(name, seed, args, Path(scratch)))
            with open(args.out, "a") as file:
                print(json.dumps(results[-1]), file=file)
    print(table(results))


if __name__ == "__main__":
    main()
