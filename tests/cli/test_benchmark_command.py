import json
import subprocess
from pathlib import Path

import jax
import pytest
from helpers import built

from evorl_ext import version
from evorl_ext.benchmark import costs, forms, reference, run, text
from evorl_ext.cli.main import main
from evorl_ext.errors import DoesNotFitError
from evorl_ext.reporter import Reporter

RACED = {"test_return": -150.0, "learned": True, "updates": 5, "env_steps": 5, "seconds": 9.0, "compile_seconds": 7.0}


@pytest.fixture
def made_up(monkeypatch, tmp_path):
    """One real record, and made-up timings, in which a round takes a second for each member."""
    (tmp_path / "records").mkdir()
    (tmp_path / "records" / "categorical.npz").symlink_to(reference.RECORDS / "categorical.npz")
    monkeypatch.setattr(reference, "RECORDS", tmp_path / "records")
    monkeypatch.setattr(forms, "FORMS", {})
    monkeypatch.setattr(run, "race", lambda: RACED)
    figure = {"rate": 100.0, "unit": "updates/s", "compile_seconds": 3.0}
    monkeypatch.setattr(costs, "cost", lambda _, members: figure | {"round_seconds": float(members)})
    cache = jax.config.values["jax_enable_compilation_cache"]
    yield
    jax.config.update("jax_enable_compilation_cache", cache)


def status_of(*words):
    with pytest.raises(SystemExit) as stop:
        main(["benchmark", *map(str, words)])
    return stop.value.code


def test_it_names_the_machine_and_leaves_out_what_would_end_too_late(made_up, tmp_path, capsys):
    assert status_of("--out", tmp_path / "figures.json", "--minutes", 7) == 0
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert figures["finished"]
    assert (figures["machine"]["platform"], figures["machine"]["commit"]) == ("cpu", version.commit())
    assert [record["passed"] for record in figures["records"]] == [True]
    assert len(figures["costs"]) == 16
    assert [cost["members"] for cost in figures["costs"] if "skipped" in cost] == [512] * 4
    printed = capsys.readouterr().out
    assert "| SAC | 80 | 80 s | 80.0 | 100 updates/s | 3 s |" in printed
    assert "| Neuroevolution | 8 | 8 s | 4.0 |" in printed
    assert "| PPO | 512 | There was no time left for it. |" in printed


def test_each_figure_is_saved_as_it_comes_and_one_that_does_not_fit_is_passed(made_up, tmp_path, monkeypatch):
    def cost(workload, members):
        raise DoesNotFitError("It needs 9 GiB.") if members == 1 else KeyboardInterrupt

    monkeypatch.setattr(costs, "cost", cost)
    with pytest.raises(KeyboardInterrupt):
        run.benchmark(tmp_path / "figures.json", 60, Reporter())
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert not figures["finished"]
    assert [cost["skipped"] for cost in figures["costs"]] == ["It needs 9 GiB."] * 3
    assert "It needs 9 GiB." in text.markdown(figures)
    assert "The run did not finish." in text.markdown(figures)


def test_a_wrong_result_fails_the_command(made_up, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(forms, "FORMS", {"double": lambda key: forms.Forms(lambda x: 2 * x, lambda x: x, 1.0)})
    monkeypatch.setattr(forms, "_SECONDS", 0)
    assert status_of("--out", tmp_path / "figures.json") == 1
    assert "FAILED: double." in capsys.readouterr().out


def test_earlier_figures_are_kept(tmp_path, capsys):
    (out := tmp_path / "figures.json").write_text("kept")
    assert status_of("--out", out) == 2
    assert "already exists" in capsys.readouterr().err
    assert out.read_text() == "kept"


@pytest.mark.parametrize("name", forms.FORMS)
def test_each_tuned_form_agrees_with_its_plain_one(name, monkeypatch):
    monkeypatch.setattr(forms, "_SECONDS", 0)
    assert forms.compared(forms.FORMS[name](jax.random.key(0)))["error"] < 1e-5


@pytest.mark.parametrize("workload", costs.WORKLOADS.values(), ids=costs.WORKLOADS)
def test_each_workload_can_have_each_size(workload):
    for members in (workload.fewest, max(costs.SIZES)):
        experiment = built(workload.preset, [*workload.overrides, f"population.size={members}"])
        assert experiment.workflow.population.size == members


def test_a_cost_counts_the_work_of_all_members(monkeypatch):
    monkeypatch.setattr(costs, "_SECONDS", 0)
    small = ("agent.hidden_size=4", "evolution.eval_steps=20", "evolution.episodes=1")
    figure = costs.cost(costs.Workload("ga-rnn-cartpole", small), 4)
    assert figure["rate"] * figure["round_seconds"] == pytest.approx(4 * 20)
    assert figure["unit"] == "steps/s"


def test_the_commit_is_a_wheels_own_or_its_checkouts_and_never_that_of_a_project_around_it(tmp_path):
    def git(*words):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", "-C", tmp_path, *who, *words], text=True).strip()

    package, installed = tmp_path / "evorl_ext", tmp_path / "venv" / "evorl_ext"
    package.mkdir()
    installed.mkdir(parents=True)
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "Begin")
    head = git("rev-parse", "--short", "HEAD")
    assert version.commit(package) == head
    (package / "new.py").touch()
    assert version.commit(package) == f"{head}+"
    assert version.commit(installed) is None
    (installed / "COMMIT").write_text("1234abc")
    assert version.commit(installed) == "1234abc"


def test_the_docs_have_the_tables_of_the_stored_figures():
    docs = Path(__file__).parents[2] / "docs"
    stored = sorted(docs.glob("figures/*.json"))
    assert stored
    for path in stored:
        assert text.markdown(json.loads(path.read_text())) in (docs / "speed.md").read_text("utf-8")
