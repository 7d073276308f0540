"""Every public name and argument, and the protocols for a user's own agent and environment."""

import jax
import numpy as np
import pytest
from released_parts import Aim, Climber, Mean, Pick, arrays, data_file, lines

import evorl_ext

KEY = jax.random.key(0)
SHORT = {"population.size": 3, "population.devices": 1, "fitness.episodes": 2, "fitness.test_episodes": 3}
SUMMARY = "best_member best_fitness hyperparams best_round test_return test_standard_error test_episodes table rounds"
SUMMARY += " normalized_score seconds compile_seconds updates env_steps fitness_episodes fitness_steps env backend"
SUMMARY += " layout devices processes versions format_version"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return SHORT | {
        "env": "gymnax:Pendulum-v1",
        "env_options": {"max_steps": 5},
        "data": {"path": data_file(tmp_path_factory.mktemp("data"))},
        "agent": {"name": Mean, "start": 0.25, "label": "mine", "sizes": [3], "batch_size": 8, "rate": 0.25},
        "pbt": {"rounds": 4, "updates_per_round": 2, "space": {"offset": {"low": -1, "high": 1}}},
        "pbt.space.never_read": {"choices": [1, 2]},
    }


@pytest.fixture(scope="module")
def run(config, tmp_path_factory):
    return evorl_ext.train(config=config, overrides=["seed=3"], out=tmp_path_factory.mktemp("run"), quiet=True)


def test_the_errors():
    assert issubclass(evorl_ext.InputError, ValueError)
    assert issubclass(evorl_ext.DivergedError, RuntimeError)
    with pytest.raises(evorl_ext.InputError):
        evorl_ext.train("no-such-preset")


def test_a_run_that_diverges(config, tmp_path):
    with pytest.raises(evorl_ext.DivergedError):
        evorl_ext.train(config, {"agent.rate": 1e30}, tmp_path)


def test_the_folder(run):
    names = {path.name for path in run.path.iterdir()}
    assert names >= {"config.yaml", "metrics.jsonl", "summary.json", "policies", "checkpoints", "run.json"}
    assert "report.html" in names
    assert run.summary.keys() >= set(SUMMARY.split())
    line = lines(run)[0]
    assert line.keys() >= {"round", "seconds", "fitness", "hyperparams", "parent", "diverged", "gap", "fitness_steps"}
    assert line["hyperparams"]["rate"] == [0.25] * 3


def test_a_runs_members(run):
    loaded = evorl_ext.load_run(path=run)
    assert isinstance(loaded, evorl_ext.Run)
    assert loaded.finished
    assert loaded.config["seed"] == 3
    assert set(loaded.history.columns) >= {"round", "member", "seconds", "fitness", "parent", "diverged", "offset"}
    assert len(loaded.history) == 12
    assert loaded.schedule.index.tolist() == [1, 2, 3, 4]
    assert set(loaded.schedule.columns) >= {"member", "fitness", "offset"}
    assert hasattr(loaded.figures()["fitness"], "write_html")


def test_a_policy(run):
    policy, obs = evorl_ext.load_policy(path=run.path, member=1), np.zeros((2, 3), "f")
    action, carry = policy([0.0, 0.0, 0.0], policy.reset(KEY))
    assert action.shape == (1,)
    assert run.policy(member=1)(obs[0], carry)[0] == action
    assert jax.jit(policy)(obs[0], carry)[0] == action
    assert jax.jit(lambda policy: policy(obs[0], carry)[0])(policy) == action
    assert jax.vmap(policy)(obs, jax.vmap(policy.reset)(jax.random.split(KEY)))[0].tolist() == [[action[0]]] * 2


def test_the_outputs(run, tmp_path):
    assert run.export(out=tmp_path / "policy.onnx", member=0).is_file()
    exported = jax.export.deserialize(bytearray(run.export(tmp_path / "policy", format="stablehlo").read_bytes()))
    policy = run.policy()
    assert exported.call(np.zeros((1, 3), "f"))[0] == pytest.approx(policy(np.zeros(3), policy.reset(KEY))[0])
    assert run.render(out=tmp_path / "episode.gif", member=0, seed=1).is_file()
    assert evorl_ext.report(runs=run) == run.path / "report.html"
    assert evorl_ext.report([run], out=tmp_path / "page.html").is_file()


def test_a_callback_ends_a_run_which_then_resumes(config, run, tmp_path):
    stopped = evorl_ext.train(config, {"seed": 3}, tmp_path, callback=lambda line: line["round"] == 2)
    assert stopped.summary["rounds"] == 2
    seen = []
    evorl_ext.resume(path=stopped, overrides=["description=again"], quiet=True, callback=seen.append)
    assert [line["fitness"] for line in seen] == [line["fitness"] for line in lines(run)[2:]]


def test_a_replay(run, tmp_path):
    seen = []
    again = evorl_ext.replay(path=run, overrides=["seed=9"], out=tmp_path, quiet=True, callback=seen.append)
    assert [line["hyperparams"]["offset"][0] for line in seen] == run.schedule["offset"].tolist()
    assert again.table["seeds"].tolist() == [3]


def test_an_own_online_agent_in_an_own_environment(tmp_path):
    config = {"env": Aim, "env_options": {"kwargs": {"goal": 8.0}}, "agent.name": "python:released_parts.Climber"}
    run = evorl_ext.train(config | SHORT, ["pbt.rounds=2", "pbt.updates_per_round=10"], tmp_path)
    assert run.config["agent"]["name"] == f"python:released_parts.{Climber.__name__}"
    assert run.policy()(np.zeros(3), KEY)[0] == pytest.approx(8, abs=0.3)


def test_an_own_discrete_environment_is_evolved(tmp_path):
    overrides = {"env": Pick, "agent.hidden_size": 2, "evolution.mutation_std": 1, "evolution.generations": 30}
    policy = evorl_ext.train("ga-rnn-cartpole", SHORT | overrides | {"population.size": 8}, tmp_path).policy()
    actions = [int(policy(np.ones(3), policy.reset(key))[0]) for key in jax.random.split(KEY, 20)]
    assert actions.count(2) > 15


@pytest.mark.parametrize("preset", ["pbt-sac-pendulum", "ga-rnn-cartpole"])
def test_a_workflow(preset):
    small = {"agent.hidden_sizes": [4], "pbt.updates_per_round": 2} if "sac" in preset else {"agent.hidden_size": 2}
    workflow, inputs = evorl_ext.make_workflow(config=preset, overrides=SHORT | small)
    state = jax.jit(workflow.init)(KEY, inputs)
    state, metrics = jax.jit(lambda state: jax.lax.scan(lambda s, _: workflow.step(s), state, length=2))(state)
    assert state.round == 2
    assert jax.tree.structure(state.inputs) == jax.tree.structure(inputs)
    assert state.fitness.tolist() == metrics.fitness[-1].tolist()
    assert metrics.parent.shape == (2, 3)
    if "sac" in preset:
        assert state.hyperparams["discount"].tolist() == metrics.hyperparams["discount"][-1].tolist()
        assert metrics.losses["critic_loss"].shape == (2, 3)
        assert not metrics.diverged.any()


def test_a_dataset(tmp_path):
    data = evorl_ext.load_dataset(source=arrays(), obs_keys=None, time_limit=10, discrete=False)
    assert data.obs.shape == data.next_obs.shape == (36, 3)
    assert data.action.shape == (36, 1)
    assert data.reward.shape == data.terminated.shape == data.truncated.shape == (36,)
    (tmp_path / "log.csv").write_text("x,push,gain,end\n1,0.5,3,0\n2,0.5,4,1\n")
    columns = {"obs": "x", "action": "push", "reward": "gain", "terminated": "end"}
    assert evorl_ext.load_dataset(tmp_path / "log.csv", columns=columns).reward.tolist() == [3, 4]
