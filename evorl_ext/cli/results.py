"""The commands that take something from a run."""

import json
from pathlib import Path
from typing import Annotated

import typer

from evorl_ext.cli.options import AsJson, Member, OtherEnv, Overrides, RunDir, Seed, Trust, importing
from evorl_ext.schema import MOST_EPISODES

app = typer.Typer()


@app.command()
def evaluate(
    run: RunDir,
    overrides: Overrides = None,
    member: Member = None,
    episodes: Annotated[
        int | None, typer.Option(min=1, max=MOST_EPISODES, help="By default the run's fitness.test_episodes.")
    ] = None,
    seed: Seed = None,
    env: OtherEnv = None,
    as_json: AsJson = False,
    trust: Trust = None,
) -> None:
    """Score a saved policy on episodes that it was not trained or chosen on.

    It takes keys of env_options, objective, limits and compare_with. With env_options.randomize, it also tables the
    score across each range.
    """
    from evorl_ext.cli.display import make_reporter
    from evorl_ext.reports.text import evaluation_text
    from evorl_ext.runs.saved_policy import evaluate_run

    with importing(run, trust, env, overrides):
        result = evaluate_run(run, member, episodes, seed, make_reporter(), env, overrides or ())
    print(json.dumps(result) if as_json else evaluation_text(result))


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="DIR [DIR ...]", help="Run folders, finished or not.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default DIR/report.html, or comparison.html for several.")
    ] = None,
) -> None:
    """Write a page of plots on a run, or on several side by side."""
    from evorl_ext.reports.report import report

    print(report(runs, out))


@app.command()
def export(
    run: RunDir,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file.")],
    format: Annotated[str | None, typer.Option(metavar="onnx|stablehlo", help="By default the file's suffix.")] = None,
    member: Member = None,
    trust: Trust = None,
) -> None:
    """Write a policy as a file that runs without this package, and check it."""
    from evorl_ext.cli.display import make_reporter
    from evorl_ext.export.export import export_policy

    with importing(run, trust):
        done = export_policy(run, out, format, member, make_reporter())
    inputs = ", ".join(
        f"{name} ({', '.join(['batch', *map(str, row.shape)])})" for name, row in done.form.inputs.items()
    )
    print(f"Wrote member {done.member} to {done.path}. It agrees with the policy to {done.error:.1g}.")
    print(f"Inputs:  {inputs}\nOutputs: {', '.join(done.form.outputs)}")
    print(f"Needs:   {done.needs}\nTo call it, with your own observations in place of these:\n\n{done.call}")


@app.command()
def render(
    run: RunDir,
    out: Annotated[Path | None, typer.Option(metavar="FILE.gif", help="By default DIR/policy.gif.")] = None,
    member: Member = None,
    seed: Seed = None,
    env: OtherEnv = None,
    trust: Trust = None,
) -> None:
    """Make a GIF of one episode. It needs no display."""
    from evorl_ext.cli.display import make_reporter
    from evorl_ext.reports.render import render_run
    from evorl_ext.storage.folder import RunFolder

    with importing(run, trust, env):
        done = render_run(run, out or RunFolder.open(run).local / "policy.gif", member, seed or 0, env, make_reporter())
    print(f"Wrote {done.path}: member {done.member} earns {done.total:.1f} in {done.steps:,} steps.")
