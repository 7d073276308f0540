"""Run the seeds of several configs, and write a table of interquartile means with 95% bootstrap intervals.

    python scripts/study.py STUDY.yaml --out DIR [--set NAME=VALUE ...] [--only TASK ...] [--seeds 1 2 3]

Run it again after an interruption: finished runs are kept, and an unfinished one resumes. A study is:

    seeds: [1, 2, 3, 4, 5]
    arms: {PBT: [], random search: [pbt.exploit=none]}   # overrides; a task may add arms of its own
    tasks:
      Pendulum: {config: [pbt-sac-pendulum, data.path=$DATA]}   # $DATA comes from --set
    progress: true   # also show each score's share of the way from a random policy to the best score seen

A run's score is its winner's test return, or in a grid each member's last fitness, under its setting's name.
Scores are normalised where the config has `data.reference_scores` and the study says `normalize: true`.
"""

import argparse
import json
import re
import string
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from pydantic import Field

import evorl_ext
from evorl_ext.cli.cache import use_compile_cache
from evorl_ext.config import yaml_text
from evorl_ext.config.load import load_config
from evorl_ext.datasets.options import REFERENCE_SCORES
from evorl_ext.reports import text
from evorl_ext.runs.stats import over_seeds
from evorl_ext.schema import Section
from evorl_ext.validation import validate

Scores = dict[str, list[float | None]]


class Task(Section):
    config: tuple[str, ...] = ()
    arms: dict[str, tuple[str, ...]] = Field({})


class Study(Section):
    seeds: tuple[int, ...]
    tasks: dict[str, Task]
    arms: dict[str, tuple[str, ...]] = Field({})
    progress: bool = False
    normalize: bool = False


def read_study(path: Path) -> Study:
    study = validate(Study, yaml_text.parse(path.read_bytes(), str(path)), "study")
    if study.progress and study.normalize:
        raise evorl_ext.InputError("A study has one scale: progress, or normalize.")
    return study


def slug(name: str) -> str:
    return re.sub(r"\W+", "-", name).strip("-").lower()


def finish(args: list[str], out: Path) -> evorl_ext.Run | None:
    """The finished run, or None if all its members diverged."""
    asked, record = json.dumps(load_config(args[0], args[1:])[0].resolved()), out.with_suffix(".json")
    started = (out / "config.yaml").exists()
    if started and not (record.exists() and record.read_text() == asked):
        raise evorl_ext.InputError(f"{out} was run with another config. Remove it, or choose another --out.")
    if not started:
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(asked)
    try:
        return evorl_ext.resume(out, quiet=True) if started else evorl_ext.train(args[0], args[1:], out, quiet=True)
    except evorl_ext.DivergedError:
        return None


def scores_of(run: evorl_ext.Run | None, arm: str, normalize: bool) -> Scores:
    if run is None:
        return {arm: [None]}
    scores: Scores = {arm: [run.summary["test_return"]]}
    if "grid" in run.config:
        fitness = run.history.groupby("member")["fitness"].last(skipna=False)
        rows = sorted(run.summary["table"], key=lambda row: row["members"])
        scores = {
            " ".join([arm, *map(text.number, r["setting"].values())]): fitness[r["members"]].tolist() for r in rows
        }
    if normalize and (reference := run.config.get("data", {}).get("reference_scores")):
        low, high = REFERENCE_SCORES[reference] if isinstance(reference, str) else reference
        return {name: (100 * (np.array(own, float) - low) / (high - low)).tolist() for name, own in scores.items()}
    return scores


def random_return(run: Path) -> float:
    import jax

    from evorl_ext.config.environment import env_of
    from evorl_ext.workflows.collect import collect

    env = env_of(load_config(run / "config.yaml")[0])
    assert env is not None
    return float(collect(env, jax.random.key(0), 100).episode_returns.mean())


def table(results: dict[str, Scores], floors: dict[str, float]) -> str:
    lines = ["| Task | Arm | IQM | 95% interval | Seeds |" + " Progress |" * bool(floors)]
    lines.append("|---" * (lines[0].count("|") - 1) + "|")
    for task, arms in results.items():
        for arm, scores in arms.items():
            result = over_seeds(scores)
            cells = [task, arm, text.points(result["iqm"]), text.interval(result), text.seeds_text(result)]
            if floors:
                best = np.nanmax(np.array([score for own in arms.values() for score in own], float))
                cells.append(
                    "" if result["iqm"] is None else f"{(result['iqm'] - floors[task]) / (best - floors[task]):.0%}"
                )
            lines.append("| " + " | ".join(re.sub(r"([|<*_\\])", r"\\\1", cell) for cell in cells) + " |")
    return (
        "\n".join([*lines, *(f"\nA random policy scores {text.points(v)} on {k}." for k, v in floors.items())]) + "\n"
    )


def plan(options: argparse.Namespace, study: Study) -> list[tuple[str, str, list[str], Path]]:
    """Every run's task, arm, arguments and folder. All configs are checked before the first one trains."""
    if unknown := set(options.only or ()) - study.tasks.keys():
        raise evorl_ext.InputError(f"--only: there is no task {unknown.pop()}. Choose from: {', '.join(study.tasks)}.")
    runs, given = [], {name: value for name, _, value in (entry.partition("=") for entry in options.set)}
    for task in options.only or study.tasks:
        for arm, overrides in (study.arms | study.tasks[task].arms).items():
            try:
                args = [string.Template(arg).substitute(given) for arg in (*study.tasks[task].config, *overrides)]
            except KeyError as name:
                raise evorl_ext.InputError(f"The study needs --set {name.args[0]}=VALUE.") from None
            except ValueError:
                raise evorl_ext.InputError(f"{task}, {arm}: write a plain $ as $$.") from None
            args.sort(key=lambda arg: "=" in arg)  # the preset, from the task or the arm, goes first
            config = load_config(args[0] if args else "", args[1:])[0]
            if config.env is None or config.fitness.method not in ("auto", "episodes"):
                raise evorl_ext.InputError(
                    f"{task}, {arm}: a study compares returns. Name an env, and rank by episodes."
                )
            folder = options.out / slug(task) / slug(arm)
            runs += [(task, arm, [*args, f"seed={n}"], folder / f"seed-{n}") for n in options.seeds or study.seeds]
    if not runs or len({run[-1] for run in runs}) < len(runs):
        raise evorl_ext.InputError("A study needs at least one run, and no seed, task or arm twice.")
    return runs


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--only", nargs="+", metavar="TASK")
    parser.add_argument("--seeds", type=int, nargs="+")
    options = parser.parse_args(argv)
    use_compile_cache()
    results: dict[str, Scores] = defaultdict(lambda: defaultdict(list))
    floors: dict[str, float] = {}
    try:
        study = read_study(options.study)
        for task, arm, args, out in plan(options, study):
            for name, scores in scores_of(finish(args, out), arm, study.normalize).items():
                results[task][name] += scores
                print(f"{task}, {name}, {out.name}: {', '.join(map(text.points, scores))}", file=sys.stderr, flush=True)
            if study.progress and task not in floors:
                floors[task] = random_return(out)
    except (evorl_ext.InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        return 1
    (options.out / ("part.md" if options.only or options.seeds else "table.md")).write_text(
        made := table(results, floors), encoding="utf-8"
    )
    print(made)
    return 0


if __name__ == "__main__":
    sys.exit(main())
