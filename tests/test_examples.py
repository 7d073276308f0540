import re
import runpy
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium_to_onnx
import jax
import jax.numpy as jnp
import nbformat
import numpy as np
import onnxruntime
import pytest
import smooth_sac
from helpers import KEY, TINY_SAC, read_lines
from nbclient import NotebookClient
from own_agent import CONFIG, Cloner
from own_env import Home
from processes import ended, launch, policy_bytes, record
from traitlets.config import Config

import evorl_ext
from evorl_ext.config import yaml_text
from evorl_ext.envs.make import make_env
from evorl_ext.workflows.episodes import run_episodes
from evorl_ext.workflows.keys import Stream

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_the_own_agent_is_searched_resumed_reloaded_and_exported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = runpy.run_path(str(EXAMPLES / "own_agent.py"), run_name="__main__")["run"]
    lines = read_lines(run.path)
    assert len(lines) == 6
    assert lines[0]["hyperparams"]["lr"] != lines[-1]["hyperparams"]["lr"]

    # The command, in another process, finds the class by its name.
    named = evorl_ext.train(CONFIG, out="named")
    assert ended(launch("resume", "named", "pbt.rounds=6", env={"PYTHONPATH": str(EXAMPLES)}))[0] == 0
    assert record(named.path) == record(run.path)
    assert policy_bytes(named.path) == policy_bytes(run.path)

    policy = evorl_ext.load_policy(named)
    returns = run_episodes(make_env("gymnax:Pendulum-v1"), policy, Stream.FITNESS.key(KEY, 5), 32).returns
    assert returns.mean() == pytest.approx(max(lines[-1]["fitness"]), rel=1e-3)
    obs = np.float32([[1, 0, 3], [0, 1, -2]])
    (action,) = onnxruntime.InferenceSession(named.export("policy.onnx")).run(None, {"obs": obs})
    assert action == pytest.approx(np.array(policy(obs, KEY)[0]), abs=1e-4)


def test_the_own_environment_is_learned_and_drawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = runpy.run_path(str(EXAMPLES / "own_env.py"), run_name="__main__")["run"]
    assert run.summary["test_return"] > -5  # standing still earns about -23
    assert run.render("home.gif").stat().st_size > 1000


@dataclass(frozen=True)
class Wanderer(Cloner):
    """It gathers its own data, and keeps a random key and a Python number in its state."""

    needs = evorl_ext.agents.Needs("replay")

    def init(self, key, hyperparams):
        return super().init(key, hyperparams), key, 0

    def act(self, key, state, obs):
        return jnp.tanh(jnp.tanh(obs @ state[0]["hidden"]) @ state[0]["out"])

    def explore(self, key, state, carry, obs, hyperparams):
        return jnp.clip(jax.random.normal(key, (len(obs), self.action_dim)), -1, 1), carry

    def update(self, key, state, batch, hyperparams):
        weights, metrics = Cloner(self.obs_dim, self.action_dim).update(key, state[0], batch, hyperparams)
        return (weights, key, state[2] + 1), metrics


def test_an_own_online_agent_learns_in_an_own_environment(tmp_path):
    config = {"env": Home, "env_options.kwargs.speed": 0.5, "agent": {"name": Wanderer, "width": 8, "greed": 9}}
    run = evorl_ext.train(config, ["population.size=2", "pbt.rounds=2", "pbt.updates_per_round=50"], tmp_path)
    assert run.policy()(np.float32([0.8, -0.8]), KEY)[0].round().tolist() == [-1, 1]


class Clumsy(Cloner):
    def update(self, key, state, batch, hyperparams):
        return state


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"agent.name": "python:nowhere.Agent"}, "PYTHONPATH"),
        ({"agent.name": "python:json.loads"}, "is not a class"),
        ({"agent.name": dict}, "subclass of evorl_ext.agents.Agent"),
        ({"agent.name": Clumsy}, "must return the new state and a dict"),
        ({"agent.widht": 3}, "Did you mean 'agent.width'"),
        ({"pbt.space.width": {"low": 1, "high": 9}}, "changes a shape"),
        ({"env": dict}, "subclass of evorl_ext.Env"),
        ({"env": Home, "env_options.kwargs.sped": 1}, "sped"),
    ],
)
def test_mistakes_in_own_classes_are_named(override, message, tmp_path):
    with pytest.raises(evorl_ext.InputError, match=message):
        evorl_ext.train(CONFIG, override, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def executed(notebook, folder):
    """All its outputs, and what its last cell printed."""
    client = NotebookClient(notebook, timeout=900, config=Config({"KernelManager": {"ip": "127.0.0.1"}}))
    client.execute(cwd=folder)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return {kind for output in outputs for kind in output.get("data", {})}, str(notebook.cells[-1].outputs[0].text)


def test_the_notebook_on_a_dataset_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    kinds, printed = executed(nbformat.read(EXAMPLES / "dataset_to_policy.ipynb", 4), tmp_path)
    assert "application/vnd.plotly.v1+json" in kinds
    assert float(re.search(r"test return: (\S+)", printed)[1]) > -900  # random actions earn -1,200


def test_the_notebook_on_a_study_runs(tmp_path):
    """With all thirty runs, but short ones."""
    design = yaml_text.parse((EXAMPLES / "sac_against_ppo.yaml").read_text(), "the example")
    design["shared"] |= {"budget.env_steps": 1200, "fitness.test_episodes": 5, "env_options.max_steps": 20}
    (tmp_path / "sac_against_ppo.yaml").write_text(yaml_text.dump(design))
    kinds, printed = executed(nbformat.read(EXAMPLES / "study.ipynb", 4), tmp_path)
    assert ("image/png" in kinds, "Task & SAC & PPO" in printed) == (True, True)
    assert len(evorl_ext.load_study(tmp_path / "studies" / "sac_against_ppo").scores.dropna(subset="score")) == 30


INTERRUPTED = """
import signal

try:
    evorl_ext.train("auto", config, callback=lambda line: line["round"] == 2 and signal.raise_signal(signal.SIGINT))
except KeyboardInterrupt:
    assert not evorl_ext.last_run().finished
run = evorl_ext.resume(evorl_ext.last_run())
"""


def test_the_notebook_on_a_reward_runs_and_goes_on_after_an_interrupt(tmp_path):
    notebook = nbformat.read(EXAMPLES / "reward_search.ipynb", 4)
    notebook.cells[1].source += '\nconfig["budget.updates"] = 800'
    notebook.cells.insert(4, nbformat.v4.new_code_cell(INTERRUPTED))
    _, printed = executed(notebook, tmp_path)
    (curve,) = [
        output.data["image/svg+xml"]
        for output in notebook.cells[3].outputs
        if "image/svg+xml" in output.get("data", {})
    ]
    assert ("100% done" in curve, "steps upright" in printed, "weight" in str(notebook.cells[6].outputs)) == (True,) * 3
    assert "evorl_ext.last_run()" in str(notebook.cells[4].outputs)


def test_a_term_of_ones_own_takes_under_twenty_lines_and_its_weight_is_searched(tmp_path):
    assert len((EXAMPLES / "smooth_sac.py").read_text().splitlines()) < 20
    run = evorl_ext.train("pbt-sac-pendulum", [*TINY_SAC, smooth_sac.SEARCH], tmp_path, quiet=True)
    assert (run.history["smoothness"].nunique() > 2, "smoothness" in run.importance.index) == (True, True)
    assert b"Which settings mattered" in (run.path / "report.html").read_bytes()


SWEEPS = ["rebrac_sweep.py", "sac_sweep.py"]


@pytest.mark.parametrize("name", SWEEPS)
def test_a_sweep_takes_forty_lines_of_public_names(name, monkeypatch):
    source = (EXAMPLES / name).read_text()
    assert len(source.splitlines()) <= 40
    assert set(re.findall(r"from (evorl_ext\S*) import", source)) <= {"evorl_ext", "evorl_ext.agents"}
    monkeypatch.setattr(sys, "argv", [name, "4"])
    scores = np.array(runpy.run_path(str(EXAMPLES / name))["scores"])
    assert np.isfinite(scores).all()
    assert len(np.unique(scores)) == 8 * 4  # every rate and every seed has its effect


@pytest.mark.long
@pytest.mark.parametrize("name", SWEEPS)
def test_a_sweep_learns(name, monkeypatch):
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    done = subprocess.run([sys.executable, EXAMPLES / name, "1000"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"scores (\S+) on fresh", done.stdout)[1]) > -700  # random actions earn -1,200


SMALL = {"population": {"size": 4, "devices": 1}, "agent.hidden_sizes": [32], "race.survivors": 1}
SMALL |= {"fitness.fqe": {"discount": 0.9, "updates": 300}}


def test_a_gymnasium_class_and_its_log_go_all_the_way_to_onnx(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gymnasium_to_onnx, "operators_log", partial(gymnasium_to_onnx.operators_log, 600))
    keys = {"budget.updates": 160, "fitness.fqe": {"discount": 0.9, "updates": 10}, "fitness.test_episodes": 2}
    run = gymnasium_to_onnx.main(SMALL | keys)
    assert evorl_ext.load_run(run.config["start_from"]).summary["verdict"] in ("better", "unknown")
    assert run.config["online"]["fine_tune"]
    assert (run.path / "heater.onnx").is_file()


@pytest.mark.long
def test_that_log_gives_a_better_policy_which_goes_on_learning(tmp_path, monkeypatch, optimised):
    monkeypatch.chdir(tmp_path)
    run = gymnasium_to_onnx.main(SMALL | {"budget.updates": 2400})
    assert evorl_ext.load_run(run.config["start_from"]).summary["verdict"] == "better"
    assert run.summary["learned"]
