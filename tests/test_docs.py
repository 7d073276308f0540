import re
import shlex
from pathlib import Path

import jax
import make_docs
import numpy as np
import pytest
import typer
from helpers import TINY, TINY_SAC, unpack_stored

import evorl_ext
from evorl_ext.api import training
from evorl_ext.cli.main import app
from evorl_ext.config import yaml_text
from evorl_ext.config.changes import leaves
from evorl_ext.config.layers import as_layers
from evorl_ext.planning.plan import draft
from evorl_ext.runs.derived import with_inherited

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_generated_parts_of_the_docs_are_current():
    for path, text in make_docs.pages().items():
        assert path.read_text("utf-8") == text, "run scripts/make_docs.py"


def test_ci_runs_the_readmes_test_command():
    (command,) = [line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if ".venv/bin/pytest" in line]
    assert command in (ROOT / ".ci" / "run").read_text()


def test_links_lead_somewhere():
    pattern = re.compile(r"\]\((?!https://)([\w./-]+)")
    links = [page.parent / link for page in PAGES for link in pattern.findall(page.read_text("utf-8"))]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_the_api_reference_lists_every_public_name():
    listed = set(re.findall(r"(?m)^::: evorl_ext\.(\S+)", (ROOT / "docs" / "api.md").read_text()))
    assert {*evorl_ext.__all__, *(f"agents.{name}" for name in evorl_ext.agents.__all__)} <= listed


def test_the_study_in_the_docs_is_the_example():
    example = (ROOT / "examples" / "sac_against_ppo.yaml").read_text()
    assert example.partition("\n")[2] in (ROOT / "docs" / "studies.md").read_text("utf-8")


def test_every_key_that_the_docs_name_exists():
    tables = "".join(
        make_docs.pages()[page] for page in [make_docs.DOCS / "config-keys.md", *ROOT.glob("docs/agents/*")]
    )
    known = {".".join(key.split(".")[:2]) for key in re.findall(r"(?m)^\| `([\w.]+)` \|", tables)}
    sections = "|".join({key.partition(".")[0] for key in known if "." in key} - {"groups", "limits", "data", "agent"})
    text = "".join(page.read_text("utf-8") for page in PAGES)
    named = set(re.findall(rf"`((?:{sections})\.\w+)[`=.]", text)) | set(
        re.findall(r"`((?:agent|data)\.\w+)[`=]", text)
    )
    assert len(named) > 100
    assert named - known == {"agent.name", "agent.smoothness"}  # each agent's table leaves the first out


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    pages = [page for page in PAGES if page.stem != "tutorial"]  # test_tutorial.py runs that one whole
    return [pytest.param(block, id=page.stem) for page in pages for block in pattern.findall(page.read_text("utf-8"))]


@pytest.fixture
def first_run(tmp_path, monkeypatch):
    """A folder with the docs' runs in it, and presets cut down to what compiles and trains quickly."""
    (tmp_path / "runs").mkdir()
    stored = unpack_stored(tmp_path)
    (stored / "sac-finished").rename(tmp_path / "runs" / "first")
    (stored / "rebrac-finished").rename(tmp_path / "runs" / "offline")
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    monkeypatch.chdir(tmp_path)

    def draft_tiny(source, overrides=()):
        if not isinstance(source, str):
            return draft(source, overrides)
        tiny = TINY_SAC if source == "pbt-sac-pendulum" else [*TINY, "population.devices=2"]  # as other tests compile
        return draft(source, [*tiny, *as_layers(overrides)])

    monkeypatch.setattr(training, "draft", draft_tiny)


@pytest.mark.parametrize("code", blocks("python"))
def test_python_in_the_docs_runs(code, first_run):
    for format in ("onnx", "stablehlo"):
        if f"policy.{format}" in code:
            evorl_ext.load_run("runs/first").export(f"policy.{format}")
    exec(code, names := {})
    if "run" in names:
        made = names["run"].history["fitness"].to_numpy()
    else:
        made = next(names[name] for name in ("action", "fitness", "metrics", "states") if name in names)
    assert np.isfinite(jax.tree.leaves(made)[0]).all()


@pytest.mark.parametrize("script", blocks("sh"))
def test_commands_in_the_docs_parse_and_their_configs_are_valid(script, first_run):
    script = script.replace("\\\n", "")
    commands, scripts = (
        re.findall(r"evorl-ext ([^;\n]*)", re.sub(r'--wrap "(.*)"', r"\1", script)),
        re.findall(r"(?:scripts|examples|tests)/[\w/.-]+", script),
    )
    assert commands or scripts or ".venv/bin/pytest" in script, "nothing in this block is checked"
    for line in commands:
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        given = command.make_context(command.name, words).params
        if command.name == "train":
            draft(given["config"], with_inherited(given["config"], given["overrides"] or ()))
    assert [path for path in scripts if not (ROOT / path).is_file()] == []


@pytest.mark.parametrize("text", blocks("yaml"))
def test_configs_in_the_docs_set_what_they_say(text):
    written = yaml_text.parse(text, "docs")
    resolved = dict(leaves(draft(written, ())[0].resolved()))
    del written["base"]
    assert dict(leaves(written)).items() <= resolved.items()
