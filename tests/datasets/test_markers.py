"""Columns that say how rows belong together, under names that no list holds."""

import numpy as np
import pandas as pd
import pytest
from helpers import write_hdf5
from numpy.testing import assert_allclose

from evorl_ext import InputError, load_dataset

REWARD = {"reward": "-abs(obs_0)"}


def simulated(envs=1, episodes=6, length=25, keep=0.5, resets=True):
    """Simulators take turns. Every true next observation is `keep * obs + action`."""
    rng, rows = np.random.default_rng(0), []
    level = np.zeros(envs)
    for episode in range(episodes):
        level = rng.normal(0, 30, envs) if resets else level
        for step in range(length):
            action = rng.uniform(-1, 1, envs)
            rows += [(env, episode, step, level[env], action[env], step == length - 1) for env in range(envs)]
            level = keep * level + action
    table = pd.DataFrame(rows, columns=["env", "episode", "step", "obs_0", "action_0", "done"])
    return table.assign(reward=1.0, done=table.done.astype(int))


def only(table, *marks, **renamed):
    return table[["obs_0", "action_0", "reward", *marks]].assign(**{new: table[old] for new, old in renamed.items()})


def check(data, episodes, keep=0.5):
    goes_on = ~data.terminated
    assert_allclose(data.next_obs[goes_on], keep * data.obs[goes_on] + data.action[goes_on], atol=1e-4)
    assert len(data.episode_lengths) == episodes


def as_csv(table, folder):
    table.to_csv(folder / "log.csv", index=False)
    return folder / "log.csv"


def as_parquet(table, folder):
    table.to_parquet(folder / "log.parquet")
    return folder / "log.parquet"


def as_workbook(table, folder):
    table.to_excel(folder / "log.xlsx", index=False)
    return folder / "log.xlsx"


def as_hdf5(table, folder):
    names = {"obs_0": "observations", "action_0": "actions"}
    return write_hdf5(folder / "log.h5", **{names.get(name, name): table[name].to_numpy() for name in table})


FORMS = pytest.mark.parametrize("form", [lambda table, _: table, as_csv, as_parquet, as_workbook, as_hdf5])


@FORMS
@pytest.mark.parametrize("name", ["env_id", "workerIdx"])
def test_simulators_that_take_turns_are_told_apart(form, name, tmp_path):
    table = only(simulated(envs=4, episodes=4, resets=False), "done", **{name: "env"})
    check(load_dataset(form(table, tmp_path)), 16)


@pytest.mark.parametrize("marks", [["step"], ["episode"], ["episode", "step"], ["done", "step"]])
@pytest.mark.parametrize("keys", [{}, REWARD])
def test_each_simulator_counts_its_own_steps_and_episodes(marks, keys):
    table = only(simulated(envs=3), *marks, env_id="env")
    check(load_dataset(table, **keys), 18)


@FORMS
@pytest.mark.parametrize("resets", [True, False])
def test_a_cycle_of_any_name_is_asked_about(form, resets, tmp_path):
    source = form(only(simulated(envs=4, resets=resets), "done", rig="env"), tmp_path)
    with pytest.raises(InputError, match=r"column 'rig' is not used.*take turns.*data.columns.episode=\[rig\]"):
        load_dataset(source)
    check(load_dataset(source, columns={"episode": "rig"}), 24)


def test_units_that_answer_in_no_order_are_asked_about():
    table = only(simulated(envs=3, episodes=1, length=200, keep=1), rig="env")
    late = np.random.default_rng(0).exponential(size=(200, 3)).cumsum(axis=0).ravel()
    table = table.iloc[np.argsort(late)].assign(rig=lambda rows: rows.rig.map({0: "north", 1: "south", 2: "east"}))
    with pytest.raises(InputError, match=r"data.columns.episode=\[rig\]"):
        load_dataset(table)
    check(load_dataset(table, columns={"episode": "rig"}), 3, keep=1)


@pytest.mark.parametrize(("envs", "keep", "resets"), [(2, 1, True), (6, 1, True), (4, 0.5, False)])
@pytest.mark.parametrize("form", [as_csv, as_hdf5])
def test_turns_that_no_column_names_are_refused(envs, keep, resets, form, tmp_path):
    source = form(only(simulated(envs, 1, 300, keep, resets), "done"), tmp_path)
    with pytest.raises(InputError, match=f"{envs} environments take turns.*data.in_order=true"):
        load_dataset(source)
    assert len(load_dataset(source, in_order=True)) == 300 * envs


def test_a_reading_that_swings_is_not_taken_for_turns():
    rng, time = np.random.default_rng(0), np.arange(2000)
    swing = np.sin(2 * np.pi * time / 24) + rng.normal(0, 0.01, 2000)
    assert len(load_dataset(pd.DataFrame({"obs": swing, "action": rng.random(2000), "reward": 1.0}))) == 1999


@FORMS
@pytest.mark.parametrize("name", ["episode_num", "episode_idx", "ep_id", "Rollout No"])
def test_a_counter_that_is_called_an_episode_is_used(form, name, tmp_path):
    check(load_dataset(form(only(simulated(resets=False), **{name: "episode"}), tmp_path)), 6)


@pytest.mark.parametrize(
    ("values", "key"),
    [
        (lambda table: table.episode, "episode"),
        (lambda table: table.episode.map("batch {}".format), "episode"),
        (lambda table: table.episode * 7919 % 101, "episode"),
        (lambda table: table.step, "step"),
        (lambda table: table.step * 0.05, "step"),
        (lambda table: table.done, "truncated"),
        (lambda table: table.done == 1, "truncated"),
        (lambda table: table.step == 0, "starts"),
    ],
)
@pytest.mark.parametrize("form", [lambda table, _: table, as_csv, as_parquet])
def test_a_marker_of_any_name_is_asked_about_and_the_key_settles_it(values, key, form, tmp_path):
    table = simulated(keep=1)
    source = form(only(table).assign(x=values(table)), tmp_path)
    with pytest.raises(InputError, match=rf"column 'x' is not used.*data.columns.{key}=\[x\].*data.columns.ignore"):
        load_dataset(source)
    check(load_dataset(source, columns={key: "x"}), 6, keep=1)
    assert len(load_dataset(source, columns={"ignore": "x"})) == 149


@pytest.mark.parametrize("column", ["episode", "step", "done"])
def test_a_marker_is_asked_about_where_the_observations_show_nothing(column):
    with pytest.raises(InputError, match="column 'x' is not used"):
        load_dataset(only(simulated(keep=0, resets=False), x=column))


def test_a_row_number_shows_rows_that_are_shuffled_or_missing():
    table = only(simulated(episodes=1, length=300, keep=1)).assign(row=np.arange(300))
    for spoiled in (table.sample(frac=1, random_state=0), table.drop(index=range(100, 200))):
        with pytest.raises(InputError, match=r"data.columns.step=\[row\]"):
            load_dataset(spoiled)
    check(load_dataset(table.drop(index=range(100, 200)), columns={"step": "row"}), 1, keep=1)
    check(load_dataset(table.sample(frac=1, random_state=0), columns={"step": "row"}), 0, keep=1)


@FORMS
@pytest.mark.parametrize("name", ["TimeLimit.truncated", "is_truncated", "trunc", "timed_out"])
def test_time_limits_do_not_become_terminations(form, name, tmp_path):
    data = load_dataset(form(only(simulated(), "done", **{name: "done"}), tmp_path))
    check(data, 6)
    assert not data.terminated.any()


def uneven():
    """Two episodes fall, and four last to the time limit."""
    table = simulated()
    table = table[~(table.episode.isin([1, 4]) & (table.step > 9))]
    fell = table.episode.isin([1, 4]) & (table.step == 9)
    return table.assign(fell=fell, lasted=table.done == 1, done=(table.done == 1) | fell)


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        (only(uneven(), "done", "lasted"), {"truncated": "lasted"}),
        (only(uneven(), "done", "fell"), {"terminated": "fell", "truncated": "done"}),
        (only(uneven(), "episode", "fell"), {"terminated": "fell"}),
    ],
)
def test_a_flag_that_tells_the_two_kinds_of_end_apart_is_asked_about(table, columns):
    with pytest.raises(InputError, match=".*".join(rf"{role}=\[{name}\]" for role, name in columns.items())):
        load_dataset(table)
    assert load_dataset(table, columns=columns).episode_terminated.tolist() == [0, 1, 0, 0, 1, 0]


def test_a_time_limit_among_the_infos_is_used():
    table = uneven()
    arrays = {"obs": table.obs_0, "actions": table.action_0, "rewards": table.reward, "dones": table.done}
    data = load_dataset(arrays | {"infos": {"TimeLimit.truncated": table.lasted}})
    assert data.episode_terminated.tolist() == [0, 1, 0, 0, 1, 0]


def test_bystanders_in_a_simulators_log_are_left_alone():
    table, rng = uneven(), np.random.default_rng(0)
    rows = np.arange(len(table))
    extras = {"global_step": rows, "epsilon": 1 - rows / 500, "seed": 3, "env_name": "tank", "time_limit": 25}
    extras |= {"greedy": rng.random(len(rows)) < 0.9, "die": rng.integers(6, size=len(rows)), "k": table.step}
    extras |= {"zone": np.sign(table.obs_0), "epoch": table.episode // 2, "success": table.fell & (table.episode == 1)}
    check(load_dataset(only(table, "done").assign(**extras)), 6)


@pytest.mark.parametrize("clock", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_bystanders_in_a_plants_log_are_left_alone(clock, seed):
    rng, rows = np.random.default_rng(seed), np.arange(3000)
    alarm, pump = rng.random(3000) < 0.01, (rows // 170) % 2
    table = pd.DataFrame({"obs_temp": rng.normal(size=3000).cumsum(), "obs_setpoint": rows // 500 % 3 * 5.0})
    table = table.assign(action=rng.random(3000), day=rows // 500, hour=rows // 20 % 24, minute=rows % 20, pump=pump)
    table = table.assign(alarm=alarm, shift=np.array(["A", "B", "C"])[rows // 160 % 3], even=rows % 2)
    table = table.assign(comm_timeout=rng.random(3000) < 0.01, worker=rows // 160 % 3)
    if clock:
        table["stamp"] = pd.date_range("2026-01-01", periods=3000, freq="3min")
    assert len(load_dataset(table, reward="-abs(obs_temp)")) == 2999


def test_batches_in_a_plants_log_are_asked_about():
    table = only(simulated(keep=1), lot="episode").assign(stamp=pd.date_range("2026-01-01", periods=150, freq="min"))
    with pytest.raises(InputError, match=r"data.columns.episode=\[lot\]"):
        load_dataset(table, **REWARD)


def test_history_does_not_reach_across_rows_that_do_not_follow():
    obs = np.array([0, 1, 2, 7, 8, 9.0])
    arrays = {"obs": obs, "next_obs": obs + 1, "actions": obs / 10, "rewards": obs, "timeouts": obs == 9}
    assert load_dataset(arrays, history=1).obs[:, 1].tolist() == [0, 0, 1, 7, 7, 8]


@pytest.mark.parametrize(
    "reason",
    [
        lambda table: np.select([table.fell, table.done], ["fell", "over"], ""),
        lambda table: 1.0 - table.fell,  # a discount
        lambda table: 1 - table.lasted,
    ],
)
def test_any_column_that_sets_the_longest_episodes_apart_is_asked_about(reason):
    table = only(uneven(), "done").assign(why=reason(uneven()))
    with pytest.raises(InputError, match=r"column 'why' is not used.*data.time_limit=25"):
        load_dataset(table)
    assert load_dataset(table, time_limit=25).episode_terminated.tolist() == [0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize("keys", [{}, REWARD])
def test_a_time_limit_may_be_blank_within_episodes(keys, tmp_path):
    table = only(uneven(), "done").assign(**{"TimeLimit.truncated": uneven().lasted.where(uneven().done)})
    assert load_dataset(as_csv(table, tmp_path), **keys).episode_terminated.tolist() == [0, 1, 0, 0, 1, 0]


def test_rows_that_are_newest_first_are_asked_about():
    table = only(simulated(), "done").assign(total=np.arange(150))[::-1]
    with pytest.raises(InputError, match=r"newest first.*data.columns.step=\[total\]"):
        load_dataset(table)
    check(load_dataset(table, columns={"step": "total"}), 6)


def test_a_step_that_simulators_share_gives_them_away():
    table = simulated(envs=3, episodes=1, length=12, keep=0).assign(global_step=np.arange(36) // 3 * 3)
    with pytest.raises(InputError, match="3 simulators take together"):
        load_dataset(only(table, "done", "global_step"))
    check(load_dataset(only(table, "done", "global_step", env_id="env")), 3, keep=0)


def test_simulators_that_write_in_chunks_are_told_apart():
    table = simulated(envs=2, keep=0, resets=False).assign(chunk=np.arange(300) // 20)
    check(load_dataset(only(table.sort_values(["chunk", "env"], kind="stable"), "done", env_id="env")), 12, keep=0)


def test_irregular_turns_that_no_column_names_are_refused():
    rng = np.random.default_rng(0)
    obs = rng.normal(0, 0.02, (300, 4, 3)).cumsum(axis=0) + rng.normal(size=(4, 3))
    order = np.argsort((np.arange(300)[:, None] + rng.random((300, 4))).ravel())
    arrays = {"obs": obs.reshape(-1, 3)[order], "actions": rng.random(1200), "rewards": np.ones(1200)}
    with pytest.raises(InputError, match="environments take turns"):
        load_dataset(arrays, time_limit=1200)


@pytest.mark.parametrize("form", [as_csv, as_hdf5])
def test_a_row_that_was_spent_on_a_reset_is_the_final_state_and_no_step(form, tmp_path):
    table = simulated(keep=1, length=26)
    table = table.assign(reward=1.0 * (table.step < 25), timeout=1 * (table.step == 24))
    data = load_dataset(form(only(table, "timeout"), tmp_path))
    check(data, 6, keep=1)
    assert len(data) == 150


def test_a_second_flag_at_ends_that_all_come_at_one_length_is_asked_about():
    with pytest.raises(InputError, match=r"data.columns.truncated=\[cutoff\]"):
        load_dataset(only(simulated(), "done", cutoff="done"))


def test_episode_numbers_that_simulators_share_are_refused():
    table = simulated(envs=4, episodes=1, length=200, keep=1)
    with pytest.raises(InputError, match="environments seem to take turns, and 'episode' does not tell"):
        load_dataset(only(table.assign(episode=table.step // (20 + 5 * table.env)), "episode"))
