"""The `evorl-ext` command. Each command imports what it needs, so that `--help` is quick."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from evorl_ext.cli import data, results
from evorl_ext.cli.options import (
    AsJson,
    Cluster,
    Coordinator,
    NewDir,
    NumProcesses,
    Overrides,
    ProcessId,
    RunDir,
    Trust,
)
from evorl_ext.cli.training import leave, run_training
from evorl_ext.errors import ON_COMMAND_LINE, DivergedError, InputError
from evorl_ext.reporter import PlainReporter
from evorl_ext.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

app.add_typer(results.app)
app.add_typer(data.app, name="data")


def use_compile_cache() -> None:
    """Keeps compiled programs in the user's cache folder. Call it before JAX is imported. The user's settings win."""
    if os.environ.get("JAX_ENABLE_COMPILATION_CACHE", "").lower() in ("0", "false", "no", "off"):
        return
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
            folder = Path(os.environ.get("XDG_CACHE_HOME") or usual) / "evorl-ext"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # its files are run as code
        except (OSError, RuntimeError):
            return
        if not os.access(folder, os.W_OK):
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**30))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"evorl-ext {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Reinforcement learning with populations: one compiled run tunes and trains the agent."""
    use_compile_cache()


@app.command()
def train(
    config: Annotated[
        str, typer.Argument(metavar="PRESET|FILE.yaml", help="See 'evorl-ext presets'; by default auto.")
    ],
    overrides: Overrides = None,
    out: NewDir = None,
    coordinator: Coordinator = None,
    num_processes: NumProcesses = None,
    process_id: ProcessId = None,
    method: Cluster = None,
    trust: Trust = None,
    plans_only: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan, its reasons and the whole config, and train nothing.")
    ] = False,
) -> None:
    """Train a population and save its policies."""
    from evorl_ext.api.training import dry_run, train_with
    from evorl_ext.config import yaml_text

    if re.match(r"[\w.]+=", config) and not os.path.isfile(config):
        config, overrides = "auto", [config, *(overrides or ())]
    if plans_only:
        print(yaml_text.dump(dry_run(PlainReporter(), config, overrides or (), trust)), end="")
        return
    joining = (coordinator, num_processes, process_id, method)
    run_training(lambda reporter: train_with(reporter, config, overrides or (), out, trust=trust), joining)


@app.command()
def resume(
    run: RunDir,
    overrides: Overrides = None,
    coordinator: Coordinator = None,
    num_processes: NumProcesses = None,
    process_id: ProcessId = None,
    method: Cluster = None,
    trust: Trust = None,
) -> None:
    """Go on with a run that stopped, or extend a finished one."""
    from evorl_ext.api.training import resume_with

    joining = (coordinator, num_processes, process_id, method)
    run_training(lambda reporter: resume_with(reporter, run, overrides or (), trust=trust), joining)


@app.command()
def replay(
    run: RunDir,
    overrides: Overrides = None,
    out: NewDir = None,
    coordinator: Coordinator = None,
    num_processes: NumProcesses = None,
    process_id: ProcessId = None,
    method: Cluster = None,
    trust: Trust = None,
) -> None:
    """Train fresh seeds with the schedule of a search's winner."""
    from evorl_ext.api.training import replay_with

    joining = (coordinator, num_processes, process_id, method)
    run_training(lambda reporter: replay_with(reporter, run, overrides or (), out, trust=trust), joining)


@app.command()
def study(
    design: Annotated[Path, typer.Argument(metavar="FILE.yaml", help="Its seeds, configs and tasks.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default studies/ and the file's name.")] = None,
    part: Annotated[
        str | None, typer.Option(metavar="I/N", help="Train only that share of the runs. A Slurm array needs none.")
    ] = None,
) -> None:
    """Train configs x tasks x seeds, and write tables and figures. Run it again to go on."""
    from evorl_ext.studies.results import OUTPUTS
    from evorl_ext.studies.running import study_with

    numbers = re.fullmatch(r"(\d+)/(\d+)", part or "")
    if part is not None and numbers is None:
        raise InputError(f"--part: write it as 2/4, for the second of four parts, and not as '{part}'.")
    try:
        done = study_with(PlainReporter(), design, out, (int(numbers[1]), int(numbers[2])) if numbers else None)
    except KeyboardInterrupt as stop:
        leave(1, str(stop) or "Stopped.")
    print(f"{done.table()}\nTables and figures: {done.path / OUTPUTS}")


@app.command()
def presets(as_json: AsJson = False) -> None:
    """List the presets."""
    from evorl_ext.config.layers import preset_descriptions

    described = preset_descriptions()
    width = max(map(len, described))
    table = "\n".join(f"{name:<{width}}  {text}" for name, text in described.items())
    print(json.dumps(described) if as_json else table)


@app.command()
def benchmark(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file for the figures.")] = Path("benchmark.json"),
    minutes: Annotated[float, typer.Option(min=0, help="Costs that would end after this are left out.")] = 7.5,
) -> None:
    """Check the maths on this machine, and measure what a population costs on it."""
    from evorl_ext.storage.files import free_path

    path = free_path(out)

    import jax

    from evorl_ext.benchmark import run, text

    jax.config.update("jax_enable_compilation_cache", False)  # compiling is among the figures
    figures = run.benchmark(path, minutes, PlainReporter())
    print(f"{text.markdown(figures)}\n\nFigures: {path}")
    if text.failures(figures):
        raise typer.Exit(1)


def main(argv: list[str] | None = None) -> None:
    """Exits with 0 when done, 2 on bad input, and 1 on anything else."""
    before = ON_COMMAND_LINE.set(True)
    try:
        app(argv, prog_name="evorl-ext")
    except (InputError, DivergedError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        ON_COMMAND_LINE.reset(before)
