"""Train every arm of a suite on each task and seed, and print its table.

    python scripts/suite.py SUITE [--only TASK ...] [--seeds 1 2 3] [--data FOLDER] [--out FOLDER]

SUITE is a YAML file, or the name of one in scripts/suites; schema.py there lists the keys. Each result is saved as it
comes, and the command goes on from those. Several processes may share a folder if they are given different tasks.
Tune with other seeds, and never on the tasks that are set aside.
"""

import argparse
import itertools
import json
import re
import shutil
import sys
from pathlib import Path

from suites import curves, data, logs, methods, tables, trials
from suites.schema import Result, Suite, filled

from evorl_ext import InputError, version
from evorl_ext.cli.main import use_compile_cache
from evorl_ext.planning.plan import draft
from evorl_ext.population.devices import request_cpu_devices


def results_in(path: Path) -> list[Result]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def slug(name: str) -> str:
    return re.sub(r"\W+", "-", name).strip("-").lower()


def places_of(name: str, seed: int, options: argparse.Namespace) -> dict[str, Path]:
    """What a word's $NAME stands for."""
    places = {"RUNS": options.out / "runs" / f"{slug(name)}-{seed}", "DATASET": options.out / "data" / slug(name)}
    return places | {"DATA": options.data} if options.data else places


def check(suite: Suite, options: argparse.Namespace) -> None:
    """Every config, before the first one trains."""
    if unknown := set(options.only or ()) - suite.tasks.keys():
        raise InputError(f"--only: there is no task {unknown.pop()}. Choose from: {', '.join(suite.tasks)}.")
    for name in options.only or suite.tasks:
        for words in suite.arms_of(name).values():
            preset, *overrides = filled(words, places_of(name, 0, options))
            if (
                preset not in (trials.ZOO, *trials.PEERS)
                and not suite.tasks[name].plant
                and "$RUNS" not in "".join(words)
            ):
                draft(preset, overrides)


def run_seed(suite: Suite, name: str, seed: int, options: argparse.Namespace) -> None:
    """Its runs are kept until all its arms have a result, so that an unfinished one resumes."""
    task, places, path = suite.tasks[name], places_of(name, seed, options), options.out / "results.jsonl"
    done = {result["method"]: result for result in results_in(path) if (result["task"], result["seed"]) == (name, seed)}
    for arm, written in suite.arms_of(name).items():
        words = [trials.with_share(word, options.share) for word in written]
        if arm in done and done[arm].get("config", words) != words:
            raise InputError(f"{path} has {name}, {arm} with another config. Choose another --out.")
        if arm in done or arm not in (options.arms or [arm]):
            continue
        preset, *overrides = filled([*words, f"seed={seed}"], places)
        out, commit = places["RUNS"] / slug(arm), version.commit()
        if task.dataset:
            data.record(task.dataset, task.config, places["DATASET"])
        if suite.table == "verdicts":
            result = logs.trial(task, preset, overrides, seed, out)
        elif suite.table == "leads":
            result = trials.trained(methods.config_of(arm, methods.plan_of(overrides)), [], out)
        elif preset == trials.ZOO:
            result = trials.by_the_zoo(overrides, options.out / "sb3")
        elif preset in trials.PEERS:
            result = trials.by_a_peer(preset, overrides, options.out / "sb3")
        elif suite.timed:
            result = trials.timed(preset, overrides, out, options.out / "cache" if options.warm else None)
        else:
            result = trials.trained(preset, overrides, out, task.until)
        line = json.dumps({"task": name, "seed": seed, "method": arm, "config": words, "commit": commit} | result)
        with open(path, "a") as file:
            print(line, file=file)
        print(line, file=sys.stderr, flush=True)
    shutil.rmtree(places["RUNS"], ignore_errors=True)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite")
    parser.add_argument("--only", nargs="*", metavar="TASK", help="with none, it only prints the table")
    parser.add_argument("--arms", nargs="+", metavar="ARM")
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--data", type=Path, help="the folder of the public datasets")
    parser.add_argument("--out", type=Path, help="by default studies/SUITE")
    parser.add_argument("--share", type=float, default=1.0, help="of each budget.minutes")
    parser.add_argument("--warm", action="store_true", help="fill the compile cache before a timed run")
    options = parser.parse_args(argv)
    options.out = (options.out or Path("studies", Path(options.suite).stem)).absolute()
    use_compile_cache()
    request_cpu_devices()
    try:
        suite = Suite.read(options.suite)
        if names := suite.tasks if options.only is None else options.only:
            check(suite, options)
        options.out.mkdir(parents=True, exist_ok=True)
        for seed, name in itertools.product(options.seeds or suite.seeds, names):
            run_seed(suite, name, seed, options)
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        return 1
    results = results_in(options.out / "results.jsonl")
    print(tables.table(suite, results))
    if any(result.get("curve") and result["method"] in suite.arms for result in results):
        curves.drawn(suite, results).savefig(options.out / "curves.svg")
    return 0


if __name__ == "__main__":
    sys.exit(main())
