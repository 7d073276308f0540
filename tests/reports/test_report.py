import base64
import json
import re
import shutil

import numpy as np
import pytest
import yaml
from helpers import TINY_SAC, call, read_lines, unpack_stored
from racers import PLAIN
from scipy import stats

import evorl_ext
from evorl_ext.reporter import points
from evorl_ext.reports import figures
from evorl_ext.reports.findings import findings
from evorl_ext.runs.stats import iqm, over_seeds
from evorl_ext.storage.folder import RunFolder
from evorl_ext.storage.history import History

NAME = "<img src=x onerror=alert(1)><b>run"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    overrides = [*TINY_SAC, "pbt.rounds=8", "description=</script><h2>mine"]
    return evorl_ext.train("pbt-sac-pendulum", overrides, tmp_path_factory.mktemp("report") / NAME, quiet=True)


@pytest.fixture(scope="module")
def evolved(tmp_path_factory):
    return evorl_ext.load_run(unpack_stored(tmp_path_factory.mktemp("stored")) / "ga-finished")


def opened(browser, path):
    """The page, after checking that it drew every plot with no error and no request."""
    page, trouble = browser.new_page(offline=True), []
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
    page.goto(path.resolve().as_uri())
    drawn = "p => p.querySelector('.js-line[d], .point')"
    page.wait_for_function(f"() => [...document.querySelectorAll('.plot')].every({drawn})")
    assert trouble == []
    return page


def variation(run, folder, score=None, lines=None, **changes):
    """A copy of the run's record with other config keys, another score or other lines."""
    folder = shutil.copytree(run.path, folder, ignore=shutil.ignore_patterns("checkpoints", "policies", "*.html"))
    (folder / "config.yaml").write_text(yaml.safe_dump(run.config | changes))
    (folder / "summary.json").write_text(json.dumps(run.summary | {"test_return": score}))
    if lines is not None:
        (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


def test_a_search_is_drawn_offline_and_its_name_stays_text(run, browser):
    page = opened(browser, run.path / "report.html")
    assert page.inner_text("h1") == NAME
    assert page.title() == NAME
    assert page.locator("img, h1 b").count() == 0
    assert page.inner_text("h1 + p") == "</script><h2>mine"
    titles = set(page.locator(".gtitle").all_text_contents())
    assert titles >= {"Fitness of every member", "Family tree", "log_alpha", "loss_weighting", "critic_loss"}
    assert f"{run.summary['test_return']:.1f} (95% interval" in page.inner_text("table")
    shown = page.evaluate("() => document.querySelector('.plot')._fullData.slice(0, 3).map(t => [...t.y])")
    assert np.allclose(np.transpose(shown), [line["fitness"] for line in read_lines(run.path)])


def test_an_evolution_run_is_drawn(evolved, browser):
    titles = opened(browser, evorl_ext.report(evolved)).locator(".gtitle").all_text_contents()
    assert titles == ["Fitness of every member", "Family tree"]


def test_seeds_are_grouped_and_compared(run, browser, tmp_path, capsys, monkeypatch):
    scores = [-900.0, -40.0, -30.0, -20.0, -10.0]
    folders = [variation(run, tmp_path / f"{NAME}{i}", score, seed=i) for i, score in enumerate(scores)]
    older = {key: value for key, value in run.config["pbt"].items() if key != "winner"}
    (folders[0] / "config.yaml").write_text(yaml.safe_dump(run.config | {"pbt": older}))
    folders += [variation(run, tmp_path / "other", -70.0, pbt=run.config["pbt"] | {"exploit": "none"})]
    monkeypatch.chdir(tmp_path)
    assert call(capsys, "report", *folders)[:2] == (0, "comparison.html\n")
    page = opened(browser, tmp_path / "comparison.html")
    results, differing, runs = (table.split("\n") for table in page.locator("table").all_inner_texts())
    assert results[1].split("\t")[:2] == ["A", "-30.0"]
    assert results[2].split("\t") == ["B", "-70.0", "one seed", "1"]
    assert differing[1:] == ['pbt.exploit\t"truncation"\t"none"']
    assert NAME in runs[1]
    assert page.locator("img").count() == 0


def test_the_interval_matches_scipy():
    scores = np.random.default_rng(0).normal(size=12)
    theirs = stats.bootstrap([scores], lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=0)
    ours = over_seeds([*scores, None])
    assert iqm(scores) == ours["iqm"] == pytest.approx(stats.trim_mean(scores, 0.25))
    assert (ours["low"], ours["high"]) == pytest.approx(theirs.confidence_interval, abs=0.03)
    assert ours["seeds"] == 13
    assert ours["failed"] == 1


def test_the_winners_line_goes_back_through_its_parents(run, tmp_path):
    lines = read_lines(run.path)[:4]
    for line, parent in zip(lines, ([0, 1, 1], [2, 1, 2], [0, 0, 2], [2, 2, 2]), strict=True):
        line["parent"] = parent
    folder = variation(run, tmp_path / "run", lines=lines)
    (folder / "summary.json").write_text(json.dumps(run.summary | {"best_member": 1, "rounds": 4, "best_round": 4}))
    schedule = evorl_ext.load_run(folder).schedule
    assert schedule["member"].tolist() == [1, 2, 0, 1]
    expected = [line["hyperparams"]["log_alpha"][m] for line, m in zip(lines, [1, 2, 0, 1], strict=True)]
    assert schedule["log_alpha"].tolist() == expected
    assert evorl_ext.load_run(folder).figures()["family_tree"].data[-1].y.tolist() == [1, 2, 0, 1]


def test_a_large_tree_keeps_a_winner_whose_line_died_out(run, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "_MOST_COPIES", 0)
    folder = variation(run, tmp_path / "run", lines=[line | {"parent": [0, 1, 0]} for line in read_lines(run.path)])
    (folder / "summary.json").write_text(json.dumps(run.summary | {"best_member": 2, "best_round": 3}))
    line = evorl_ext.load_run(folder).figures()["family_tree"].data[-1]
    assert line.x.tolist() == [1, 2, 3]
    assert np.isfinite(line.y).all()


def test_trouble_is_pointed_out_and_only_trouble(run, tmp_path):
    def found(name, log_alpha, edge_mass, diverged):
        lines = read_lines(run.path)
        for line in lines:
            middle = {"discount_g": 7, "actor_loss_weight": 1, "critic_loss_weight": 1, "log_alpha": log_alpha}
            line["hyperparams"] |= {key: [value] * 3 for key, value in middle.items()}
            line |= {"edge_mass": [edge_mass] * 3, "diverged": diverged if line["round"] == 2 else []}
        return " ".join(findings(History.read(RunFolder(variation(run, tmp_path / name, lines=lines)))))

    assert found("fine", -2.5, 0.01, []) == ""
    said = found("troubled", -4.9, 0.4, [2])
    for text in ("log_alpha is stuck at the low end", "(2), first in round 2", "40%"):
        assert text in said


def test_a_run_in_progress_has_a_report(run, tmp_path, capsys):
    folder = variation(run, tmp_path / "run", lines=read_lines(run.path)[:2])
    (folder / "summary.json").unlink()
    with open(folder / "metrics.jsonl", "a") as file:
        file.write('{"round": 3, "fit')
    assert call(capsys, "report", folder)[0] == 0
    assert "2 of 8 rounds done" in (folder / "report.html").read_text()
    (folder / "metrics.jsonl").unlink()
    assert "0 of 8 rounds done" in evorl_ext.report(folder).read_text()
    assert "unfinished" in evorl_ext.report([folder, run], tmp_path / "both.html").read_text()


def test_a_large_run_stays_small(run, tmp_path):
    rng, first = np.random.default_rng(0), read_lines(run.path)[0]

    def line(round):
        rows = {name: rng.integers(1, 99, 256).tolist() for name, row in first.items() if isinstance(row, list)}
        varied = {name: rng.integers(1, 9, 256).tolist() for name in run.summary["searched"]}
        parent = np.where(rng.random(256) < 0.2, rng.integers(0, 256, 256), np.arange(256)).tolist()
        return (
            first
            | rows
            | {"round": round, "member": list(range(256)), "hyperparams": varied, "parent": parent, "diverged": []}
        )

    lines = [line(round) for round in range(1, 1001)]
    page = evorl_ext.report(variation(run, tmp_path / "run", lines=lines, population={"size": 256})).read_bytes()
    assert len(page) < 10**7
    assert base64.b64encode(np.float32([line["fitness"][255] for line in lines]).tobytes()) in page


def test_bad_input(run, evolved, tmp_path, capsys):
    mine = variation(run, tmp_path / "run")
    (mine / "report.html").write_text("my notes")
    for args, message in [
        (["report", tmp_path], "not a run folder"),
        (["report", run.path, evolved.path, "--out", tmp_path / "x.html"], "cannot be compared: env is"),
        (["report", run.path, run.path, "--out", tmp_path / "x.html"], "named twice"),
        (["report", run.path, "--out", mine / "report.html"], "already exists"),
        (["report", mine], "already exists"),
        (["replay", evolved.path, "--out", tmp_path / "x"], "has no schedule"),
        (["replay", run.path, "--out", mine], "already holds a run"),
    ]:
        status, _, err = call(capsys, *args)
        assert status == 2, err
        assert message in err, err
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert (mine / "report.html").read_text() == "my notes"


def test_a_run_in_a_notebook(run, evolved):
    history = run.history
    assert history.shape[0] == 24
    assert history.query("round == 2")["fitness"].tolist() == read_lines(run.path)[1]["fitness"]
    assert "&lt;img" in run._repr_html_()
    assert "<img" not in run._repr_html_()
    assert "Winner" in run.summary._repr_html_()
    assert len(evolved.figures()["fitness"].data) == 6
    with pytest.raises(evorl_ext.InputError, match="no table"):
        _ = run.table


def test_grids_are_compared_by_each_settings_seeds_and_not_by_their_best_members(tmp_path):
    grid = PLAIN | {"grid": {"values": {"peak": [0.2, 1.0]}, "seeds": 3}, "pbt.rounds": 1}
    runs = [evorl_ext.train(grid, {"agent.rate": rate}, tmp_path / str(rate), quiet=True) for rate in (0.05, 0.5)]
    text = re.sub("(<[^>]*>)+", "|", evorl_ext.report(runs, tmp_path / "both.html").read_text())
    assert "one seed" not in text
    for label, run in zip("AB", runs, strict=True):
        for row in run.summary["table"]:
            assert f"|{label}: peak={row['setting']['peak']:g}|{points(row['iqm'])}|" in text
