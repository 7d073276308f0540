"""The `evorl-ext data` commands."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from evorl_ext.cli.options import AsJson, Seed, Trust, importing
from evorl_ext.schema import MOST_EPISODES

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Look at a dataset, or record one.")


@app.command()
def info(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A file, a Minari folder or a Minari id.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[data.key=value ...]", help="Such as data.columns.reward=gain.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what is read from a dataset, how its episodes are cut, and what looks wrong."""
    from evorl_ext.build.dataset import data_info

    facts = data_info(path, overrides or ())
    print(json.dumps(facts, allow_nan=False) if as_json else _info_text(facts))


@app.command()
def collect(
    run: Annotated[Path | None, typer.Argument(metavar="[RUN]", help="A run folder; none acts at random.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder for the dataset.")] = None,
    dataset_id: Annotated[
        str | None, typer.Option("--id", help="A Minari id; alone, it writes to Minari's root.")
    ] = None,
    env: Annotated[str | None, typer.Option(help="Where to act; by default the run's environment.")] = None,
    episodes: Annotated[int, typer.Option(min=1, max=MOST_EPISODES, help="Episodes to record.")] = 100,
    noise: Annotated[
        float, typer.Option(min=0, help="Gaussian std in half-ranges, or the chance of a random discrete action.")
    ] = 0.0,
    member: Annotated[int | None, typer.Option(help="Who acts; by default the winner.")] = None,
    seed: Seed = 0,
    trust: Trust = None,
) -> None:
    """Write a Minari dataset from a saved or random policy."""
    from evorl_ext.cli.display import make_reporter
    from evorl_ext.runs.saved_policy import collect_dataset, target

    folder, dataset_id = target(out, dataset_id)
    with importing(run, trust, env) if run else nullcontext():
        done = collect_dataset(folder, dataset_id, run, member, env, episodes, noise, seed or 0, make_reporter())
    print(f"Wrote {episodes:,} episodes ({done['steps']:,} steps, mean return {done['mean_return']:.1f}) to {folder}")


def _info_text(facts: dict[str, Any]) -> str:
    from evorl_ext.datasets.describe import entry_names, timing_text
    from evorl_ext.labels import Labels

    def spread(name: str) -> str:
        return "mean {:.6g}, from {:.6g} to {:.6g}".format(*(facts[f"{k}_{name}"] for k in ("mean", "min", "max")))

    kind = "discrete" if facts["discrete"] else "continuous"
    if facts["action_options"]:
        kind += f", with {' x '.join(map(str, facts['action_options']))} declared options"
    low, high = min(facts["action_min"]), max(facts["action_max"])
    rows = {
        "Format": facts["format"],
        "Steps": f"{facts['steps']:,}, of which {facts['transitions']:,} are usable transitions",
        "Episodes": "{episodes:,}: {terminations:,} terminated, {time_limits:,} hit a time limit".format(**facts)
        if not facts["continuing"]
        else f"a continuing task, in {facts['episodes']:,} unbroken stretch(es)",
        "Cut by": facts["cut_by"],
        **timing_text(facts["timing"]),
        "History": facts["history"] and f"{facts['history']} past reading(s) and action(s)",
        "Lengths": spread("length") if facts["episodes"] else None,
        "Returns": spread("return") if facts["episodes"] and not facts["continuing"] else None,
        "Observation": f"size {facts['obs_dim']}"
        + (f", of {', '.join(facts['obs_keys'])}" if facts["obs_keys"] else ""),
        "Action": f"size {facts['action_dim']}, {kind}, from {low:g} to {high:g}",
        "Left out": None if facts["columns"] else ", ".join(facts["left_out"]),
        "Environment": facts["env_id"],
    }
    rows |= {f"Columns, {role}": ", ".join(names) for role, names in facts["columns"].items()}
    columns = facts["columns"] | ({"obs": labels.entries} if (labels := Labels.from_json(facts["labels"])) else {})
    for role in ("obs", "action"):
        names = entry_names(columns.get(role), facts[f"{role}_dim"])
        ranges = zip(names, facts[f"{role}_min"], facts[f"{role}_max"], strict=True)
        rows |= {f"Range, {role} {name}": f"{least:g} to {most:g}" for name, least, most in ranges}
    rows["Range, reward"] = "{reward_min:g} to {reward_max:g}".format(**facts)
    width = max(map(len, rows))
    lines = [f"{name:<{width}}  {text}" for name, text in rows.items() if text]
    return "\n".join(lines + [f"Warning: {warning}" for warning in facts["warnings"]])
