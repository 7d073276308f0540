"""What is too large, or is not a local path, is refused by name."""

import subprocess
import sys

import pytest
import yaml
from helpers import call

import evorl_ext
from evorl_ext import InputError
from evorl_ext.config import yaml_text
from evorl_ext.config.resolve import LIMITS, resolve

NESTED = [f"&a{i} [{', '.join([f'*a{i - 1}' if i else 'x'] * 9)}]" for i in range(12)]
MERGED = ["&a0 {x: 1}", *(f"&a{i} {{<<: [{', '.join([f'*a{i - 1}'] * 9)}]}}" for i in range(1, 12))]


@pytest.mark.parametrize("levels", [NESTED, MERGED, ["&a [*a]"]], ids=["nested", "merged", "circular"])
@pytest.mark.parametrize("key", ["description", "env_options.kwargs.map"])
def test_aliases_that_stand_for_too_much(tmp_path, levels, key):
    (tmp_path / "c.yaml").write_text(f"base: pbt-sac-pendulum\n{key}: [{', '.join(levels)}]\n")
    with pytest.raises(InputError, match=f"c.yaml: {key}.*aliases"):
        resolve(tmp_path / "c.yaml")


def test_aliases_in_an_override_and_in_a_dict():
    text = f"[{', '.join(NESTED)}]"
    for overrides in ([f"seed={text}"], {"seed": yaml.safe_load(text)}):
        with pytest.raises(InputError, match=r"seed.*aliases"):
            resolve("ga-rnn-cartpole", overrides)


def test_ordinary_aliases_work():
    assert yaml_text.parse("a: &range {low: 1}\nb: {<<: *range, high: 2}", "text")["b"] == {"low": 1, "high": 2}


@pytest.mark.parametrize("preset", ["pbt-sac-pendulum", "auto"])
@pytest.mark.parametrize("key", LIMITS)
def test_a_count_past_its_limit(preset, key):
    with pytest.raises(InputError, match=f"{key} is 2,000,000,000, and the limit is {LIMITS[key]:,}"):
        evorl_ext.train(preset, [f"{key}=[8, 2e9]" if key.endswith("sizes") else f"{key}=2e9"])


def test_episodes_that_cannot_be_held_under_a_cap_on_memory(tmp_path):
    capped = "import resource; resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32)); import evorl_ext.__main__"
    words = ["train", "pbt-rebrac-pendulum", "data.collect_episodes=500000", "--out", tmp_path / "run"]
    done = subprocess.run([sys.executable, "-c", capped, *words], capture_output=True, text=True)
    assert done.returncode == 2
    assert "data.collect_episodes is too large" in done.stderr


@pytest.mark.parametrize(
    "words",
    [
        "train ga-rnn-cartpole --out s3://bucket/run",
        "train pbt-rebrac-pendulum data.path=s3://bucket/log.csv",
        "resume s3://bucket/run",
        "data info https://example.invalid/log.csv",
        "data collect --env gymnax:Pendulum-v1 --out gs://bucket/data",
    ],
)
def test_a_url_is_not_taken_for_a_local_folder(tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(tmp_path)
    status, _, err = call(capsys, *words.split())
    assert status == 2
    assert "is a URL" in err
    assert not list(tmp_path.iterdir())
