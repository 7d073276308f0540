"""Real processes and real signals."""

import json
import signal
import threading
import time
from pathlib import Path

import pytest
from helpers import TINY_REBRAC, TINY_SAC, call, pendulum_file, read_lines
from processes import ended, launch, policy_bytes, record, wait_for
from racers import RACE

import evorl_ext
from evorl_ext.storage.folder import RunFolder

SAC = ["pbt-sac-pendulum", *TINY_SAC, "pbt.rounds=40"]
GA = ["ga-rnn-cartpole", "population.size=5", "agent.hidden_size=4", "evolution.generations=80"]
GA += ["evolution.generations_per_call=2", "evolution.eval_steps=20", "evolution.env_transfer=true"]
GA += ["evolution.mem_transfer=true", "fitness.episodes=2", "fitness.test_episodes=2"]
OFTEN, RARELY = "checkpoint.every_seconds=0", "checkpoint.every_seconds=600"


def assert_same_as_unbroken(out, preset, *overrides):
    whole = evorl_ext.train(preset, overrides, out=out.parent / "unbroken", quiet=True)
    assert record(out) == record(whole.path)
    assert policy_bytes(out) == policy_bytes(whole.path)
    assert RunFolder(out).summary()["test_return"] == whole.summary["test_return"]
    seconds = [line["seconds"] for line in read_lines(out)]
    assert seconds == sorted(seconds)


def assert_resumes_after_a_kill(kind, tmp_path, capsys):
    offline = ["pbt-rebrac-pendulum", *TINY_REBRAC, "pbt.rounds=40", f"data.path={pendulum_file(tmp_path / 'd.h5')}"]
    (tmp_path / "race.yaml").write_text(json.dumps(RACE))
    args, out = {"sac": SAC, "rebrac": offline, "ga": GA, "race": [tmp_path / "race.yaml"]}[kind], tmp_path / "run"
    victim = launch("train", *args, OFTEN, "--out", out, env={"PYTHONPATH": str(Path(__file__).parents[1])})
    wait_for(lambda: max(RunFolder(out).checkpoint_rounds(), default=0) >= 4, victim)
    wait_for(lambda: any(out.glob("checkpoints/*tmp*")), victim)
    victim.send_signal(signal.SIGSTOP)
    status, _, err = call(capsys, "resume", out)
    victim.kill()
    assert status == 2
    assert "Another process is writing" in err
    assert ended(victim)[0] == -signal.SIGKILL
    assert RunFolder(out).summary() is None

    evorl_ext.resume(out, [RARELY], quiet=True)
    assert not list(out.rglob("*tmp*"))
    assert_same_as_unbroken(out, *args)


@pytest.mark.parametrize("kind", ["sac", "rebrac", "ga"])
def test_a_run_killed_during_a_save_resumes_bit_for_bit(kind, tmp_path, capsys):
    assert_resumes_after_a_kill(kind, tmp_path, capsys)


def test_sigterm_finishes_the_round_saves_and_says_how_to_go_on(tmp_path):
    out = tmp_path / "my run"
    victim = launch("train", *SAC, "pbt.rounds=1000000", "--out", out)
    wait_for(lambda: RunFolder(out).rounds_recorded() >= 2, victim)
    victim.terminate()
    status, _, err = ended(victim)
    assert status == 1
    assert f"evorl-ext resume '{out}'" in err
    assert "Traceback" not in err
    assert RunFolder(out).checkpoint_rounds() == [len(read_lines(out))]


def test_a_second_sigint_does_not_wait_for_the_round(tmp_path):
    endless = ["evolution.eval_steps=2000000000", "evolution.generations=1"]
    victim = launch("train", *GA, *endless, "--out", tmp_path)
    wait_for(lambda: (tmp_path / "metrics.jsonl").exists(), victim)
    time.sleep(1)  # the file is made just before the round starts
    victim.send_signal(signal.SIGINT)
    watchdog = threading.Timer(60, victim.kill)
    watchdog.start()
    assert any("Interrupt again" in line for line in victim.stderr)
    watchdog.cancel()
    victim.send_signal(signal.SIGINT)
    status, _, err = ended(victim, 60)
    assert status == 1
    assert "no checkpoint yet" in err


def test_a_race_that_is_compiled_as_a_users_is_resumes_bit_for_bit_after_a_kill(tmp_path, capsys, optimised):
    """It comes last, as the fixture lasts until the end of the file."""
    assert_resumes_after_a_kill("race", tmp_path, capsys)
