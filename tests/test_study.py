from pathlib import Path
from types import SimpleNamespace

import pytest
import study
import yaml
from helpers import TINY

import evorl_ext

STUDIES = sorted(Path(study.__file__).with_name("studies").glob("*.yaml"))


def test_a_study_goes_on_after_an_interruption(tmp_path, monkeypatch, capsys):
    spec = {
        "seeds": [1, 2],
        "progress": True,
        "arms": {"search": [], "grid": ["grid.values.variant=[default,ca]"]},
        "tasks": {"a|b": {"config": ["pbt-iql-pendulum", *TINY, "data.collect_episodes=$EPISODES"]}},
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    args, trained, train = (
        [str(tmp_path / "study.yaml"), "--out", str(tmp_path), "--set", "EPISODES=3"],
        [],
        evorl_ext.train,
    )

    def interrupt(line):
        if len(trained) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(evorl_ext, "train", lambda *a, **k: trained.append(a[2]) or train(*a, **k, callback=interrupt))
    assert study.main(args) == 1
    assert study.main(args) == 0
    assert len(trained) == 4
    rows = [line.split(" | ") for line in (tmp_path / "table.md").read_text().splitlines()[2:5]]
    assert [(row[0], row[1], row[4]) for row in rows] == [
        ("| a\\|b", arm, "2") for arm in ("search", "grid default", "grid ca")
    ]
    scores = [evorl_ext.load_run(path).summary["test_return"] for path in trained[:2]]
    assert float(rows[0][2]) == pytest.approx(sum(scores) / 2, abs=0.06)

    assert study.main([*args, "--set", "EPISODES=4"]) == 2
    assert study.main(args[:3]) == 2
    said = capsys.readouterr().err
    assert "another config" in said
    assert "--set EPISODES=VALUE" in said


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_the_shipped_studies_are_valid(path, tmp_path):
    options = SimpleNamespace(only=None, seeds=None, out=tmp_path, set=["DATA=/data", "D4RL=/data"])
    folders = [folder for *_, folder in study.plan(options, study.read_study(path))]
    assert len(set(folders)) == len(folders) >= 2
