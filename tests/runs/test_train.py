import json
import shutil

import jax
import numpy as np
import pytest
from helpers import KEY, TINY, TINY_REBRAC, TINY_SAC, compilations, pendulum_file, read_lines, save_alone
from numpy.testing import assert_allclose

import evorl_ext
from evorl_ext.envs.make import make_env
from evorl_ext.storage import arrays
from evorl_ext.storage.folder import FORMAT_VERSION
from evorl_ext.workflows.episodes import run_episodes
from evorl_ext.workflows.keys import Stream


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("train")
    overrides = [*TINY_REBRAC, f"data.path={pendulum_file(folder / 'd.h5')}"]
    return evorl_ext.train("pbt-rebrac-pendulum", overrides, out=folder / "run")


def test_the_run_folder(run):
    lines, summary = read_lines(run.path), json.loads((run.path / "summary.json").read_text())
    assert [line["round"] for line in lines] == [1, 2, 3]
    assert 0 < lines[0]["seconds"] <= lines[-1]["seconds"] < summary["seconds"]
    for line in lines:
        columns = [line["fitness"], line["parent"], line["critic_loss"], *line["hyperparams"].values()]
        assert {len(column) for column in columns} == {3}
    first = lines[0]["hyperparams"]
    assert first["variant"] == ["es", "dabt-tbc", "es"]
    assert first["actor_q"] == ["mean", "first", "mean"]
    assert first["actor_grad_clip"] == [2, None, 2]
    winner = summary["best_member"]
    assert summary["best_fitness"] == max(lines[-1]["fitness"])
    assert summary["hyperparams"] == {name: row[winner] for name, row in lines[-1]["hyperparams"].items()}
    assert summary["format_version"] == FORMAT_VERSION
    assert summary["best_member"] == np.argmax(lines[-1]["fitness"])
    assert summary["updates"] == 36
    assert summary["fitness_episodes"] == 18
    assert summary["fitness_steps"] == 180
    assert len(summary["devices"]) == min(2, jax.device_count())
    assert summary["versions"]["jax"] == jax.__version__


def test_every_saved_policy_scores_what_the_run_reported(run):
    env = make_env("gymnax:Pendulum-v1", max_steps=10)
    play = jax.jit(lambda policy, key, n: run_episodes(env, policy, key, n).returns.mean(), static_argnums=2)
    scores = [play(evorl_ext.load_policy(run.path, member=i), Stream.FITNESS.key(KEY, 2), 2) for i in range(3)]
    assert_allclose(scores, read_lines(run.path)[-1]["fitness"], rtol=1e-5)
    assert play(run.policy(), Stream.TEST.key(KEY), 5) == pytest.approx(run.summary["test_return"], rel=1e-5)


def test_a_policy_works_alone_in_batches_and_under_jit_and_vmap(run):
    policy, obs = evorl_ext.load_policy(run.path), np.random.default_rng(0).normal(0, 100, (20, 3))
    carry = policy.reset(KEY)
    one_by_one = np.stack([policy(row, carry)[0] for row in obs])
    assert one_by_one.shape == (20, 1)
    assert 1 < np.abs(one_by_one).max() <= 2
    assert_allclose(policy(obs, carry)[0], one_by_one, atol=1e-4)
    carries = jax.vmap(policy.reset)(jax.random.split(KEY, 20))
    assert_allclose(jax.jit(jax.vmap(policy))(obs, carries)[0], one_by_one, atol=1e-4)
    assert_allclose(jax.jit(policy)(obs[0], carry)[0], one_by_one[0], atol=1e-4)
    with pytest.raises(evorl_ext.InputError, match="size 3"):
        policy(np.zeros(1), carry)


def test_the_saved_config_repeats_the_run(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    again = evorl_ext.train(run.path / "config.yaml", quiet=True)
    assert again.path.parts[0] == "runs"
    assert [line["fitness"] for line in read_lines(again.path)] == [line["fitness"] for line in read_lines(run.path)]
    assert capsys.readouterr() == ("", "")


def test_unusable_policies_are_named(run, tmp_path, monkeypatch):
    with pytest.raises(evorl_ext.InputError, match="no member 3"):
        evorl_ext.load_policy(run.path, member=3)
    with pytest.raises(evorl_ext.InputError, match="no member '1'"):
        evorl_ext.load_policy(run.path, member="1")

    moved = shutil.copytree(run.path, tmp_path / "moved")
    assert_allclose(evorl_ext.load_policy(moved).scaling.obs_mean, run.policy().scaling.obs_mean)
    for manifest in moved.rglob("manifest.ocdbt"):
        manifest.write_bytes(b"")
    with pytest.raises(evorl_ext.InputError, match="damaged"):
        evorl_ext.load_policy(moved)

    shutil.rmtree(moved / "policies")
    monkeypatch.setattr(arrays, "FORMAT_VERSION", 99)
    save_alone(moved, run.policy())
    with pytest.raises(evorl_ext.InputError, match="format_version 99"):
        evorl_ext.load_policy(moved)


def test_a_diverged_member_is_reported_and_replaced(tmp_path, capsys):
    wild = ["pbt.space.critic_lr={choices: [1e-3, 1e30]}", "population.size=6", "pbt.rounds=2", "seed=1"]
    run = evorl_ext.train("pbt-iql-pendulum", [*TINY, *wild], out=tmp_path)
    line, last = read_lines(tmp_path)
    diverged = [i for i, lr in enumerate(line["hyperparams"]["critic_lr"]) if lr > 1]
    assert line["diverged"] == diverged == [i for i, fitness in enumerate(line["fitness"]) if fitness is None]
    assert not set(line["parent"]) & set(diverged)
    assert run.summary["best_member"] not in last["diverged"]
    said = capsys.readouterr().err
    assert f"member {diverged[0]} diverged in round 1; it is replaced" in said
    assert "collecting a dataset" in said


def test_a_published_preset_trains_without_an_environment(tmp_path):
    data = pendulum_file(tmp_path / "d.h5", actions=np.linspace(-1, 1, 80).reshape(40, 2))
    run = evorl_ext.train(
        "rebrac-maze2d",
        [*TINY[:4], "population.size=1", "fitness.fqe.updates=5", f"data.path={data}"],
        out=tmp_path / "run",
    )
    assert run.summary["test_return"] is None
    assert run.summary["fitness_method"] == "fqe"
    assert "estimate" in run.summary["fitness_note"]
    assert run.policy()(np.zeros(3), ())[0].shape == (2,)


def test_a_run_that_differs_only_in_values_shares_the_last_ones_programs(tmp_path, fresh_programs):
    def train(name, *overrides):
        with compilations() as compiled:
            run = evorl_ext.train("pbt-sac-pendulum", [*TINY_SAC, *overrides], tmp_path / name, quiet=True)
        return run.summary["test_return"], compiled

    (first, compiled), (again, _) = train("first"), train("again")
    assert "jit(train_groups)" in compiled
    assert again == first
    other, compiled = train("other", "seed=1", "agent.tau=0.5")
    assert (other != first, compiled) == (True, [])
    heavier, compiled = train("heavier", "env_options.kwargs.g=20.0")
    assert heavier != first
    assert "jit(train_groups)" in compiled
