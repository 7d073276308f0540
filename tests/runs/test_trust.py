"""Whose runs may have their code imported."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest
from helpers import call, unpack_stored

import evorl_ext
from evorl_ext import InputError, plugins
from evorl_ext.storage import trust
from evorl_ext.storage.folder import RunFolder

RUN = "own-finished"
ACTOR = "python:own_parts.Actor"


@pytest.fixture(autouse=True)
def _foreign(tmp_path, monkeypatch):
    """Stored runs. One names an agent whose module is on the path, and has not been imported."""
    monkeypatch.delitem(sys.modules, "own_agent", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(unpack_stored(tmp_path, 2))


COMMANDS = ["evaluate", "resume", "replay", "render", "export --out p.stablehlo", "data collect --out d"]


@pytest.mark.parametrize("words", [*(f"{words} {RUN}" for words in COMMANDS), f"train auto start_from={RUN}"])
@pytest.mark.parametrize(
    ("flags", "said"), [([], "If you trust it, add --trust"), (["--no-trust"], "--no-trust forbids")]
)
def test_no_command_imports_what_someone_elses_run_names(capsys, words, flags, said):
    status, _, err = call(capsys, *words.split(), *flags)
    assert status == 2
    assert "Importing own_agent would run its code" in err
    assert said in err
    assert "own_agent" not in sys.modules


def test_python_imports_it_only_when_told_to_and_says_so(capsys):
    run = evorl_ext.load_run(RUN)
    attempts = [run.policy, lambda: run.export("p.stablehlo"), lambda: evorl_ext.load_policy(RUN)]
    attempts += [lambda: evorl_ext.resume(run), lambda: evorl_ext.make_workflow("auto", {"start_from": RUN})]
    for attempt in attempts:
        with pytest.raises(InputError, match="add trust=True"):
            attempt()
    assert run.summary == json.loads((run.path / "summary.json").read_text())
    assert "own_agent" not in sys.modules
    evorl_ext.load_policy(evorl_ext.load_run(RUN, trust=True))
    assert capsys.readouterr().err.count("so this imports own_agent.") == 1
    assert evorl_ext.load_policy("sac-finished", trust=False).obs_dim == 3


def test_ones_own_run_opens_after_a_move_but_not_with_another_name_or_for_another_user(monkeypatch):
    folder = RunFolder.open(RUN)
    trust.remember(folder, plugins.names_in(folder.config()), print)
    moved = Path(shutil.move(RUN, "moved"))
    assert evorl_ext.load_policy(moved).obs_dim

    config = moved / "config.yaml"
    config.write_text(config.read_text().replace(RunFolder(moved).config()["env"], "python:tampered.Env"))
    with pytest.raises(InputError, match="Importing tampered would run its code"):
        evorl_ext.load_run(moved).render("episode.gif")

    monkeypatch.delitem(sys.modules, "own_agent")
    monkeypatch.setenv("XDG_STATE_HOME", "theirs")
    with pytest.raises(InputError, match="trust=True"):
        evorl_ext.load_policy(moved)


def test_an_earlier_releases_run_is_ones_own_where_it_was_trained():
    path, described = RunFolder.open(RUN).newest_description()
    recorded = described["commit_timestamp_nsecs"]
    os.utime(path, ns=(recorded, recorded))  # as an archive can
    with pytest.raises(InputError, match="trust=True"):
        evorl_ext.load_policy(RUN)
    path.write_text(json.dumps(described | {"commit_timestamp_nsecs": time.time_ns()}))
    assert evorl_ext.load_policy(RUN).obs_dim


@pytest.mark.parametrize(
    ("name", "is_here"),
    [
        (ACTOR, True),
        (f"{ACTOR}(width=3)", True),
        ("python:own_agent.Anything", False),
        ("python:own_parts.np", False),
        ("python:own_parts:np.load", False),
        ("python:numpy.load", False),
        ("python:shutil.copy", False),
        (f"{ACTOR}(activation=(elsewhere) . function)", False),
    ],
)
def test_only_the_running_programs_own_definitions_need_no_record(name, is_here):
    plugins.find(ACTOR, "agent.actor")
    assert plugins.is_in_this_program(name) is is_here
