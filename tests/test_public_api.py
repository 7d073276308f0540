"""What users' programs rely on. Add to these lists; a change to a line breaks a promise."""

import inspect

import typer

import evorl_ext
from evorl_ext.cli.main import app

TRAINING = "*, quiet=False, callback=None)"
SIGNATURES = {
    "train": f"(config, overrides=(), out=None, {TRAINING}",
    "resume": f"(path, overrides=(), {TRAINING}",
    "replay": f"(path, overrides=(), out=None, {TRAINING}",
    "report": "(runs, out=None)",
    "load_run": "(path)",
    "load_policy": "(path, member=None)",
    "load_dataset": "(source, **options)",
    "make_workflow": "(config, overrides=())",
    "Box": "(low, high)",
    "Discrete": "(size)",
    "Env.start": "(self, key)",
    "Env.advance": "(self, key, simulator, action)",
    "Run.policy": "(self, member=None)",
    "Run.figures": "(self)",
    "Run.export": "(self, out, format=None, *, member=None)",
    "Run.render": "(self, out, *, member=None, seed=0)",
}
CLUSTER = "--coordinator --num-processes --process-id --cluster"
COMMANDS = {
    "train": f"config overrides --out {CLUSTER}",
    "resume": f"run overrides {CLUSTER}",
    "replay": f"run overrides --out {CLUSTER}",
    "presets": "--json",
    "evaluate": "run --member --episodes --seed --env --json",
    "report": "runs --out",
    "export": "run --out --format --member",
    "render": "run --out --member --seed --env",
    "data info": "path overrides --json",
    "data collect": "run --out --id --env --episodes --noise --member --seed",
}


def test_the_names():
    assert set(evorl_ext.__all__) == {name.partition(".")[0] for name in SIGNATURES} | {"InputError", "DivergedError"}
    members = {name for name in dir(evorl_ext.Run) if not name.startswith("_")}
    assert members == {
        "config",
        "export",
        "figures",
        "finished",
        "history",
        "policy",
        "render",
        "schedule",
        "summary",
        "table",
    }
    assert issubclass(evorl_ext.InputError, ValueError)
    assert issubclass(evorl_ext.DivergedError, RuntimeError)


def test_the_signatures():
    def signature(name):
        owner, _, method = name.partition(".")
        found = inspect.signature(getattr(getattr(evorl_ext, owner), method) if method else getattr(evorl_ext, owner))
        return str(inspect.Signature([p.replace(annotation=p.empty) for p in found.parameters.values()]))

    assert {name: signature(name) for name in SIGNATURES} == SIGNATURES


def test_the_commands():
    def commands(group, prefix=""):
        for name, command in group.commands.items():
            if hasattr(command, "commands"):
                yield from commands(command, f"{name} ")
            else:
                yield prefix + name, " ".join(parameter.opts[0] for parameter in command.params)

    assert dict(commands(typer.main.get_command(app))) == COMMANDS
