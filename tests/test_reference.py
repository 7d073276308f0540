import json

import numpy as np
import pytest
import replay_reference

from evorl_ext.benchmark.reference import error_of

pytestmark = pytest.mark.usefixtures("optimised")

RECORDS = sorted(replay_reference.RECORDS.glob("*.npz"))


def altered(tmp_path, name, change):
    record = dict(np.load(replay_reference.RECORDS / name))
    change(record)
    np.savez(tmp_path / name, **record)
    return str(tmp_path / name)


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.stem)
@pytest.mark.parametrize("plain", [False, True], ids=["tuned", "plain"])
def test_record_passes(path, plain):
    assert replay_reference.check(path, plain)[0] < 1e-4


def test_a_wrong_value_fails(tmp_path, capsys):
    def nudge(record):
        record["expected/target_probs"][3, 7] += 3e-4

    assert replay_reference.main([altered(tmp_path, "categorical.npz", nudge)]) == 1
    assert "expected/target_probs" in capsys.readouterr().out
    assert replay_reference.main([str(replay_reference.RECORDS / "categorical.npz")]) == 0


def test_settings_are_read_from_the_record(tmp_path):
    def other_discount(record):
        record["config"] = json.dumps(json.loads(str(record["config"])) | {"discount": 0.9})

    assert replay_reference.main([altered(tmp_path, "categorical.npz", other_discount)]) == 1


def test_nan_matches_only_nan():
    assert error_of([np.nan, 1.0], np.array([np.nan, 1.0])) == 0
    assert error_of([np.nan, 1.0], np.array([1.0, 1.0])) == np.inf
    assert error_of([1.0, 1.0], np.array([np.nan, 1.0])) == np.inf


def test_an_unreadable_record_fails(tmp_path):
    assert replay_reference.main([str(tmp_path / "missing.npz")]) == 1
