"""Go from a dataset to a simulator with auto, through the library.

    python scripts/check_fine_tuning.py hopper [--seeds 1 2 3 4 5]
    python scripts/check_fine_tuning.py door --data FOLDER [--minutes 60]

hopper: the steps that Hopper-v5 takes to reach 2,000, from a middling dataset and from nothing.
door:   the Adroit door from its human demonstrations: cloning, offline, and then online.

Runs are kept under --out, and the command goes on from those.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import evorl_ext
from evorl_ext.cli.cache import use_compile_cache

HOPPER, GOAL, MIDDLING = "gymnasium:Hopper-v5", 2000, (1150, 1750)
_STEPS = 500_000  # the budget that both ways plan for


def trained(out: Path, keys: dict[str, Any], **more: Any) -> evorl_ext.Run:
    if not out.exists():
        return evorl_ext.train("auto", keys, out, **more)
    return run if (run := evorl_ext.load_run(out)).finished else evorl_ext.resume(out, **more)


def until(score: float, out: Path, keys: dict[str, Any]) -> dict[str, Any]:
    """Stops when a fitness says so, and goes on if fresh episodes do not agree. Scoring counts among the steps."""

    def enough(line: dict[str, Any]) -> bool:
        return any(own is not None and own >= score for own in line["fitness"])

    summary = trained(out, keys | {"env": HOPPER, "budget.env_steps": _STEPS}, callback=enough).summary
    while summary["test_return"] < score and summary["planned_rounds"] is None:
        summary = evorl_ext.resume(out, callback=enough).summary
    return {"score": summary["test_return"], "steps": summary["env_steps"] + summary["fitness_steps"]}


def middling_data(out: Path) -> Path:
    """The noisy episodes of the first member of a run to score a third to a half of the best there is."""

    def middling(line: dict[str, Any]) -> list[int]:
        scores = zip(line["member"], line["fitness"], strict=True)
        return [member for member, own in scores if MIDDLING[0] < own < MIDDLING[1]]

    if not (data := out / "hopper-data").exists():
        keys = {"seed": 7777, "env": HOPPER, "budget.env_steps": _STEPS, "pbt.winner": "last"}
        teacher = trained(out / "hopper-teacher", keys, callback=middling).path
        member = middling(json.loads((teacher / "metrics.jsonl").read_text().splitlines()[-1]))[0]
        words = ["collect", teacher, "--member", member, "--episodes", 200, "--noise", 0.1, "--out", data]
        subprocess.run([sys.executable, "-m", "evorl_ext", "data", *map(str, words)], check=True)
    return data


def hopper(out: Path, seed: int) -> dict[str, Any]:
    """The offline run has no simulator, so it takes no steps."""
    keys = {"seed": seed, "data.path": str(middling_data(out)), "env": None, "budget.updates": 40_000}
    offline = trained(out / f"hopper-offline-{seed}", keys)
    return {
        "from_data": until(GOAL, out / f"hopper-online-{seed}", {"seed": seed, "start_from": str(offline.path)}),
        "from_nothing": until(GOAL, out / f"hopper-scratch-{seed}", {"seed": seed}),
    }


def door(out: Path, seed: int, data: Path, minutes: float) -> dict[str, Any]:
    keys = {
        "seed": seed,
        "data.path": str(data / "minari-door-human/D4RL/door/human-v2"),
        "budget.minutes": minutes / 30,
    }
    runs = {"cloning": trained(out / f"door-cloning-{seed}", keys | {"agent.name": "bc"})}
    runs["offline"] = trained(out / f"door-offline-{seed}", keys)
    online = {"seed": seed, "start_from": str(runs["offline"].path), "budget.minutes": minutes * 29 / 30}
    runs["online"] = trained(out / f"door-online-{seed}", online)
    kept = "agent", "test_return", "test_standard_error", "env_steps", "evaluation_steps", "updates", "seconds"
    return {name: {key: run.summary[key] for key in kept} for name, run in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=["hopper", "door"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--data", type=Path, help="the folder of the public datasets")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--out", type=Path, default=Path("studies/fine-tuning"))
    args = parser.parse_args()
    if args.task == "door" and not args.data:
        parser.error("the door needs --data")
    use_compile_cache()
    for seed in args.seeds:
        result = hopper(args.out, seed) if args.task == "hopper" else door(args.out, seed, args.data, args.minutes)
        print(json.dumps({"task": args.task, "seed": seed} | result), flush=True)


if __name__ == "__main__":
    main()
