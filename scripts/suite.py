"""Compare auto with one agent, random search and PBT at an equal budget, and print the table.

    python scripts/suite.py [--out FOLDER] [--tasks NAME ...] [--seeds 1 2 3 4 5]

Each result is saved as it comes, and the command goes on from those. Several processes may share a folder if they
are given different tasks. Tune with other seeds, and never on the tasks that are set aside.
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path
from typing import Any

from suites.methods import METHODS, config_of
from suites.table import table
from suites.tasks import TASKS

from evorl_ext.cli.cache import use_compile_cache

_SPENT = ("updates", "env_steps", "fitness_episodes", "agent", "learned")


def results_in(folder: Path) -> list[dict[str, Any]]:
    path = folder / "results.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run_seed(name: str, seed: int, methods: list[str], folder: Path) -> None:
    from suites.data import dataset

    import evorl_ext
    from evorl_ext.planning.plan import draft
    from evorl_ext.reporter import Reporter
    from evorl_ext.runs.auto import planned

    task = TASKS[name]
    given = task.env | {"seed": seed, "budget.updates": task.updates, "fitness.test_episodes": task.test_episodes}
    given |= {"data.path": str(dataset(name, task, folder))} if task.data else {}
    plan = planned("auto", given, *draft("auto", given), Reporter())[0].resolved()
    for method in methods:
        with tempfile.TemporaryDirectory() as scratch:
            summary = evorl_ext.train(config_of(method, plan), out=scratch, quiet=True).summary
        result = {"task": name, "seed": seed, "method": method, "score": summary["test_return"]}
        result["baseline"] = max(summary["baselines"][own]["mean_return"] for own in ("random", "constant"))
        with open(folder / "results.jsonl", "a") as file:
            print(line := json.dumps(result | {key: summary[key] for key in _SPENT}), file=file)
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("studies/suite"))
    parser.add_argument("--tasks", nargs="*", choices=list(TASKS), default=list(TASKS), help="none only prints")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    args = parser.parse_args()
    use_compile_cache()
    args.out.mkdir(parents=True, exist_ok=True)
    for seed, name in itertools.product(args.seeds, args.tasks):
        done = {own["method"] for own in results_in(args.out) if (own["task"], own["seed"]) == (name, seed)}
        if methods := [method for method in METHODS if method not in done]:
            run_seed(name, seed, methods, args.out)
    print(table(results_in(args.out)))


if __name__ == "__main__":
    main()
