"""Replays, grids, PB2, callbacks and loggers, through whole runs."""

import json
import shutil
import sys

import jax
import numpy as np
import pytest
from helpers import KEY, TINY, Counter, Dial, call, flat, read_lines, unit_scaling
from processes import policy_bytes, record

import evorl_ext
from evorl_ext.config.resolve import resolve
from evorl_ext.population.layout import Population
from evorl_ext.runs import loggers
from evorl_ext.runs.derived import replay_config
from evorl_ext.search.scheduler import Grid
from evorl_ext.storage.folder import RunFolder
from evorl_ext.workflows.decisions import SearchInputs
from evorl_ext.workflows.group import Group
from evorl_ext.workflows.online import ReplayTrainer
from evorl_ext.workflows.search import Search
from evorl_ext.workflows.trainer import Task

PRESET = "pbt-rebrac-pendulum"
SEARCH = [*TINY, "data.collect_episodes=3", "pbt.rounds=8", "pbt.explore=pb2", "population.devices=2"]
SEARCH += ["pbt.space.variant={choices: [default, es]}"]


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    return evorl_ext.train(PRESET, SEARCH, tmp_path_factory.mktemp("search"), quiet=True)


def test_a_callback_stops_pb2_which_resumes_exactly(search, tmp_path):
    seen = []
    run = evorl_ext.train(PRESET, SEARCH, tmp_path, callback=lambda line: seen.append(line) or line["round"] == 5)
    assert seen == read_lines(tmp_path)
    assert run.summary["rounds"] == 5
    assert run.summary["updates"] == 60
    assert run.summary["test_episodes"] == 5
    evorl_ext.resume(run)
    assert record(tmp_path) == record(search.path)
    assert policy_bytes(tmp_path) == policy_bytes(search.path)


def test_a_callback_must_be_a_function(tmp_path):
    with pytest.raises(evorl_ext.InputError, match="callback must be a function"):
        evorl_ext.train(PRESET, SEARCH, tmp_path, callback="stop")


def test_the_best_of_any_round_wins_as_it_was_then(search, tmp_path):
    fitness = np.array([line["fitness"] for line in read_lines(search.path)])
    round, member = divmod(int(fitness.argmax()), 3)
    assert 0 < round < 7
    config, best = search.path / "config.yaml", ["pbt.winner=best"]
    run = evorl_ext.train(config, best, tmp_path, callback=lambda line: line["round"] == round + 1)
    then, values = flat(run.policy()), run.summary["hyperparams"]
    summary = evorl_ext.resume(run).summary
    assert record(tmp_path) == record(search.path)
    assert summary["best_round"] == round + 1
    assert summary["best_member"] == member
    assert summary["hyperparams"] == values
    assert summary["best_fitness"] == fitness.max() == run.schedule["fitness"].iloc[-1]
    assert np.array_equal(flat(run.policy()), then)
    assert not np.array_equal(flat(search.policy(member)), then)
    assert np.array_equal(flat(run.policy((member + 1) % 3)), flat(search.policy((member + 1) % 3)))
    assert f"as it was in round {round + 1}" in (tmp_path / "report.html").read_text()
    replayed = replay_config(RunFolder(tmp_path))["pbt"]
    assert replayed["rounds"] == round + 1
    assert replayed["winner"] == "last"

    schedule = run.schedule
    (tmp_path / "summary.json").unlink()
    shutil.rmtree(tmp_path / "policies")
    assert run.schedule.equals(schedule)
    with pytest.warns(UserWarning, match="not finished"):
        assert np.array_equal(flat(run.policy()), then)


def test_a_replay_gives_every_seed_the_winners_schedule(search, tmp_path, capsys):
    status, out, _ = call(capsys, "replay", search.path, "population.size=4", "--out", tmp_path)
    assert status == 0
    assert "95% interval" in out
    replay, schedule = evorl_ext.load_run(tmp_path), search.schedule
    assert schedule["actor_bc"].nunique() > 1
    for line, theirs, member in zip(read_lines(tmp_path), read_lines(search.path), schedule["member"], strict=True):
        for name in line["hyperparams"].keys() - {"variant"}:
            assert line["hyperparams"][name] == [theirs["hyperparams"][name][member]] * 4
        assert line["parent"] == [0, 1, 2, 3]
        assert len(set(line["fitness"])) == 4
    assert replay.config["seed"] != search.config["seed"]
    assert replay.table["seeds"].tolist() == [4]


def test_a_grid_trains_every_combination_and_gives_a_table(tmp_path, capsys):
    grid = ["grid.values.actor_bc=[0.01, 1]", "grid.values.variant=[es, dabt-tbc]", "grid.values.discount_g=[3]"]
    status, out, err = call(capsys, "train", PRESET, *SEARCH, *grid, "grid.seeds=2", "--out", tmp_path)
    assert status == 0
    assert "8 members" in err
    assert out.count("dabt-tbc") >= 2
    run = evorl_ext.load_run(tmp_path)
    last = run.history.query("round == 8")
    assert last["parent"].tolist() == list(range(8))
    assert last.groupby("variant")["actor_q"].unique().map(list).to_dict() == {"dabt-tbc": ["first"], "es": ["mean"]}
    means = last.groupby(["variant", "actor_bc"])["fitness"].mean()
    assert run.table.set_index(["variant", "actor_bc"])["iqm"].to_dict() == pytest.approx(means.to_dict())
    assert len(means) == 4
    assert run.table["iqm"].is_monotonic_decreasing
    assert resolve(tmp_path / "config.yaml")[0].resolved() == run.config


def test_online_members_of_a_grid_do_not_see_each_others_steps():
    def mean_action_seen(private):
        trainer = ReplayTrainer(Dial(), 6, Counter(), 50, 1, 1, 0, 99, private=private)
        workflow = Search((Group("main", trainer),), Population.create(2, devices=1))
        inputs = SearchInputs(Task(unit_scaling()), Grid(), {"aim": np.float32([0, 1]), "poison": np.float32(0)}, {})
        state = jax.jit(workflow.init)(KEY, inputs)
        state = jax.lax.fori_loop(0, 3, lambda _, state: workflow.step(state)[0], state)
        return state.members["main"].agent["critic"], (
            state.members["main"].worker.buffer if private else state.buffer
        ).size

    (private, sizes), (shared, size) = mean_action_seen(True), mean_action_seen(False)
    assert private[0] == 0
    assert private[1] > 5
    assert shared[0] > 1
    assert sizes.tolist() == [18, 18]
    assert size == 36
    assert resolve("pbt-sac-pendulum", ["grid.seeds=2"])[0].online.buffer == "private"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["grid.values.actor_bcc=[1]"], "Did you mean 'actor_bc'"),
        (["grid.actor_bc=[1]"], "Did you mean 'grid.values.actor_bc'"),
        (["grid.values.batch_size=[8, 16]"], "changes a shape"),
        (["grid.values.tau=[0.1, 2]"], "grid.values.tau"),
        (["grid.values.tau=[0.1, 0.1]"], "each once"),
        (["grid.values.tau=0.1"], "must be a list"),
        (["grid.values.variant=[ess]"], "Did you mean 'es'"),
        (["grid.seeds=9999999"], "is the most"),
        (["pbt.schedule.tau=[[2, 0.1]]"], "start at 1"),
        (["pbt.schedule.tau=[[1, 7]]"], "pbt.schedule.tau"),
        (["pbt.explore=pb2", "population.size=500"], "2 to 128"),
    ],
)
def test_bad_grids_and_schedules(overrides, message):
    with pytest.raises(evorl_ext.InputError, match=message):
        resolve(PRESET, overrides)


def test_fixing_a_value_takes_it_out_of_a_schedule_or_a_grid():
    for key in ("pbt.schedule.tau=[[1, 0.1], [2, 0.2]]", "grid.values.tau=[0.1, 0.2]"):
        config, notes = resolve(PRESET, [key, "agent.tau=0.3"])
        assert config.fixed()["tau"] == [0.3]
        assert "taken out" in notes[0]


def test_the_real_loggers_get_every_round(search, tmp_path, monkeypatch):
    import wandb
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "home"))
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "BASE_URL": "http://127.0.0.1:9"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    out, keys = tmp_path / "run", ["log.tensorboard=true", "log.wandb=true"]
    try:
        evorl_ext.train(search.path / "config.yaml", keys, out, callback=lambda line: line["round"] == 5)
        evorl_ext.resume(out)
    finally:
        wandb.teardown()
    best = [max(line["fitness"]) for line in read_lines(out)]

    events = EventAccumulator(str(out / "tensorboard")).Reload()
    assert [(e.step, pytest.approx(e.value)) for e in events.Scalars("fitness/best")] == list(enumerate(best, 1))
    assert "hyperparams/actor_bc/median" in events.Tags()["scalars"]
    logged = b"".join(path.read_bytes() for path in out.glob("wandb/offline-run-*/*.wandb"))
    for text in ("fitness/best", "test_return", *map(json.dumps, best)):
        assert text.encode() in logged


def test_a_logger_that_fails_does_not_end_the_run(search, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(loggers._TensorBoard, "log", lambda *_: 1 / 0)
    evorl_ext.train(search.path / "config.yaml", ["log.tensorboard=true"], tmp_path / "run")
    assert capsys.readouterr().err.count("the tensorboard logger failed") == 1
    assert record(tmp_path / "run") == record(search.path)

    monkeypatch.setitem(sys.modules, "wandb", None)
    status, _, err = call(capsys, "train", PRESET, "log.wandb=true", "--out", tmp_path / "other")
    assert status == 2
    assert "pip install '.[wandb]'" in err
    assert not (tmp_path / "other").exists()
