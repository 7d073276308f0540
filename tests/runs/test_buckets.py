"""A run folder in a bucket, against a stand-in. Each use is a process of its own, as the clients keep their address."""

import json
import os
import subprocess
import sys

import pytest
from bucket import NAME, serving
from helpers import TINY_SAC
from processes import ended, launch, record

import evorl_ext

URL = f"gs://{NAME}/runs/first"
KEYS = [*TINY_SAC, "checkpoint.every_seconds=0"]
_READS = """
import json, sys, evorl_ext
run = evorl_ext.load_run(sys.argv[1])
action = run.policy()([1.0, 0.0, 0.5])[0].tolist()
earlier = evorl_ext.load_policy(run.path / "earlier/3")([1.0, 0.0, 0.5])[0].tolist()
print(json.dumps([action, earlier, len(run.history), str(evorl_ext.report(run))]))
"""


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving(tmp_path) as bucket:
        yield bucket


def test_a_run_trains_in_a_bucket_and_resumes_there_as_it_would_on_a_disk(bucket, tmp_path, tmp_path_factory):
    training = launch("train", "pbt-sac-pendulum", *KEYS, "--out", URL, env=bucket.environ)
    local = evorl_ext.train("pbt-sac-pendulum", KEYS, tmp_path_factory.mktemp("local"), quiet=True)
    earlier = local.policy()([1.0, 0.0, 0.5])[0].tolist()
    evorl_ext.resume(local, ["pbt.rounds=5"], quiet=True)
    status, out, err = ended(training)
    assert status == 0, err
    assert f"Report: {URL}/report.html" in out

    del bucket.objects["runs/first/checkpoints/3/commit_success.txt"]  # as a kill during that write leaves it
    status, _, err = ended(launch("resume", URL, "pbt.rounds=5", env=bucket.environ))
    assert status == 0, err
    assert "from round 2" in err
    folders = {name.split("/")[3] for name in bucket.objects if name.startswith("runs/first/checkpoints/")}
    assert folders - {""} == {"4", "5", "damaged-3"}
    assert not list(tmp_path.glob("[!.]*"))
    (tmp_path / "metrics.jsonl").write_bytes(bucket.objects["runs/first/metrics.jsonl"][1])
    assert record(tmp_path) == record(local.path)

    read = subprocess.run([sys.executable, "-c", _READS, URL], env=os.environ | bucket.environ, capture_output=True)
    assert read.returncode == 0, read.stderr
    assert json.loads(read.stdout) == [local.policy()([1.0, 0.0, 0.5])[0].tolist(), earlier, 15, f"{URL}/report.html"]


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("gs://other/run", "There is no such bucket"),
        (f"gs://{NAME}/taken", "already holds a run"),
        (URL, "Forbidden"),
    ],
)
def test_a_bucket_that_cannot_take_the_run_is_refused_before_compiling(bucket, out, message):
    bucket.objects["taken/config.yaml"], bucket.read_only = (1, b"theirs"), True
    status, _, err = ended(launch("train", "pbt-sac-pendulum", *KEYS, "--out", out, env=bucket.environ))
    assert status == 2
    assert message in err
    assert "Compiling" not in err
    assert bucket.objects == {"taken/config.yaml": (1, b"theirs")}
