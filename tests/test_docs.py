import re
import shlex
from pathlib import Path

import make_config_docs
import pytest
import typer
from helpers import TINY_SAC, unpack_stored

import evorl_ext
from evorl_ext.cli.main import app
from evorl_ext.config import yaml_text
from evorl_ext.config.load import load_config
from evorl_ext.runs import api

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_config_page_is_current():
    assert make_config_docs.PAGE.read_text("utf-8") == make_config_docs.page(), "run scripts/make_config_docs.py"


def test_ci_runs_the_readmes_test_command():
    (command,) = [line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if ".venv/bin/pytest" in line]
    assert command in (ROOT / ".ci" / "run").read_text()


def test_links_lead_somewhere():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\(([\w./-]+)", page.read_text("utf-8"))]
    assert links
    assert [link for link in links if not link.exists()] == []


def blocks(language):
    for page in PAGES:
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
            yield pytest.param(block, id=page.stem)


@pytest.fixture
def first_run(tmp_path, monkeypatch):
    """A folder with the README's run in it, and presets cut down to what compiles and trains quickly."""
    (tmp_path / "runs").mkdir()
    (unpack_stored(tmp_path) / "sac-finished").rename(tmp_path / "runs" / "first")
    monkeypatch.chdir(tmp_path)

    def load_tiny(source, overrides=()):
        return load_config(source, [*overrides, *TINY_SAC] if isinstance(source, str) else overrides)

    monkeypatch.setattr(api, "load_config", load_tiny)


@pytest.mark.parametrize("code", blocks("python"))
def test_python_in_the_docs_runs(code, first_run):
    for format in ("onnx", "stablehlo"):
        if f"policy.{format}" in code:
            evorl_ext.load_run("runs/first").export(f"policy.{format}")
    exec(code, names := {})
    assert names.keys() & {"action", "run", "metrics"}


@pytest.mark.parametrize("script", blocks("sh"))
def test_commands_in_the_docs_parse_and_their_configs_are_valid(script):
    for line in re.findall(r"evorl-ext ([^;\n]*)", script.replace("\\\n", "")):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        given = command.make_context(command.name, words).params
        if command.name == "train":
            load_config(given["config"], given["overrides"] or ())
    assert all((ROOT / path).is_file() for path in re.findall(r"scripts/[\w/.-]+", script))


@pytest.mark.parametrize("config", blocks("yaml"))
def test_configs_in_the_docs_are_valid(config):
    assert load_config(yaml_text.parse(config, "docs"))[0].rounds > 0
