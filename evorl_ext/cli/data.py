"""The `evorl-ext data` commands."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from evorl_ext.cli.options import AsJson, Seed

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
    from evorl_ext.config.data_info import data_info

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
    episodes: Annotated[int, typer.Option(min=1, help="Episodes to record.")] = 100,
    noise: Annotated[
        float, typer.Option(min=0, help="Gaussian std in half-ranges, or the chance of a random discrete action.")
    ] = 0.0,
    member: Annotated[int | None, typer.Option(help="Who acts; by default the winner.")] = None,
    seed: Seed = 0,
) -> None:
    """Write a Minari dataset from a saved or random policy."""
    from evorl_ext.cli.display import make_reporter
    from evorl_ext.runs.collect import collect_dataset, target_folder

    folder = target_folder(out, dataset_id)
    done = collect_dataset(folder, dataset_id, run, member, env, episodes, noise, seed or 0, make_reporter())
    print(f"Wrote {episodes:,} episodes ({done['steps']:,} steps, mean return {done['mean_return']:.1f}) to {folder}")


def _info_text(facts: dict[str, Any]) -> str:
    def spread(name: str) -> str:
        return "mean {:.6g}, from {:.6g} to {:.6g}".format(*(facts[f"{k}_{name}"] for k in ("mean", "min", "max")))

    kind = "discrete" if facts["discrete"] else "continuous"
    low, high = min(facts["action_min"]), max(facts["action_max"])
    rows = {
        "Format": facts["format"],
        "Steps": f"{facts['steps']:,}, of which {facts['transitions']:,} are usable transitions",
        "Episodes": "{episodes:,}: {terminations:,} terminated, {time_limits:,} hit a time limit".format(**facts),
        "Cut by": facts["cut_by"],
        "Lengths": spread("length") if facts["episodes"] else None,
        "Returns": spread("return") if facts["episodes"] else None,
        "Observation": f"size {facts['obs_dim']}"
        + (f", of {', '.join(facts['obs_keys'])}" if facts["obs_keys"] else ""),
        "Action": f"size {facts['action_dim']}, {kind}, from {low:g} to {high:g}",
        "Environment": facts["env_id"],
    }
    rows |= {f"Columns, {role}": ", ".join(names) for role, names in facts["columns"].items()}
    width = max(map(len, rows))
    lines = [f"{name:<{width}}  {text}" for name, text in rows.items() if text]
    return "\n".join(lines + [f"Warning: {warning}" for warning in facts["warnings"]])
