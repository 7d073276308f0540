"""Files that could be taken for something else."""

import gzip
import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import writers
from episodes import EPISODES, write_minari
from helpers import call, write_hdf5

from evorl_ext import InputError, load_dataset
from evorl_ext.build.dataset import data_info
from evorl_ext.datasets import budget

RNG = np.random.default_rng(0)
ROW = np.arange(600)
NOISE = {"observations": RNG.normal(size=(600, 2)), "actions": RNG.uniform(-1, 1, 600), "rewards": np.ones(600)}


def walks(lengths):
    """Small steps, and a jump at each reset."""
    return np.concatenate([RNG.normal(0, 0.01, (n, 2)).cumsum(0) + RNG.normal(0, 3, 2) for n in lengths])


def load(tmp_path, text, **options):
    (tmp_path / "log.csv").write_text(text)
    return load_dataset(tmp_path / "log.csv", **options)


def as_a_table(arrays):
    names = {"observations": "obs", "actions": "action"}
    return pd.DataFrame({names.get(name, name): list(array) for name, array in arrays.items()})


AT_GOAL = {
    "stays": (ROW % 100 >= 60) & (ROW < 200),
    "leaves again": (ROW % 100 // 10 == 4) & (ROW < 300),
    "touches": np.isin(ROW, [30, 150, 170, 420]),
}
MARKS = {
    "timeouts": {"timeouts": ROW % 100 == 99},
    "starts": {"episode_starts": ROW % 100 == 0},
    "episode": {"episode": ROW // 100},
    "step": {"step": ROW % 100},
}


@pytest.mark.parametrize("at_goal", AT_GOAL.values(), ids=AT_GOAL)
@pytest.mark.parametrize("marks", MARKS.values(), ids=MARKS)
@pytest.mark.parametrize("flag", ["terminals", "dones"])
def test_flags_at_a_goal_stop_the_bootstrap_and_end_no_episode(at_goal, marks, flag):
    arrays = NOISE | {"observations": walks([100] * 6), flag: at_goal} | marks
    data = load_dataset(as_a_table(arrays) if marks.keys() & {"episode", "step"} else arrays)
    assert data.episode_lengths.tolist() == [100] * 6
    assert data.first_obs == pytest.approx(arrays["observations"][::100])
    assert data.terminated.sum() >= at_goal[ROW % 100 < 99].sum()
    assert "data.terminals_reset=true" in data.about.warnings[0]


@pytest.mark.parametrize("obs", [walks([30, 70, 100, 50, 50, 100, 100, 100]), NOISE["observations"]])
def test_terminals_that_reset_still_end_episodes_between_regular_timeouts(obs):
    data = load_dataset(NOISE | {"observations": obs, "terminals": np.isin(ROW, [29, 249])} | MARKS["timeouts"])
    assert data.episode_lengths.tolist() == [30, 70, 100, 50, 50, 100, 100, 100]


def test_a_key_settles_whether_terminals_reset():
    arrays = NOISE | {"terminals": AT_GOAL["stays"]}
    assert len(load_dataset(arrays | MARKS["timeouts"], terminals_reset=True).episode_lengths) == 84
    assert load_dataset(arrays, terminals_reset=False, time_limit=100).episode_lengths.tolist() == [100] * 6


def test_many_episodes_of_one_step_are_pointed_out(tmp_path):
    path = write_hdf5(tmp_path / "d.h5", **NOISE, terminals=AT_GOAL["stays"])
    assert "data.terminals_reset=false" in str(data_info(str(path))["warnings"])


def test_a_named_episode_column_may_hold_many_episodes():
    table = as_a_table(NOISE | {"env": ROW % 2, "done": ROW % 200 >= 198})
    assert load_dataset(table, columns={"episode": "env"}).episode_lengths.tolist() == [100] * 6


def test_d3rlpys_own_marker_outranks_terminals(tmp_path):
    flags = {"terminals": ROW % 100 >= 98, "episode_terminals": ROW % 100 == 99}
    assert load_dataset(write_hdf5(tmp_path / "d.h5", **NOISE | flags)).episode_returns.tolist() == [100] * 6


@pytest.mark.parametrize("flags", [{"terminals": ROW < 0, "timeouts": ROW < 0}, {"episode_starts": ROW == 0}, {}])
@pytest.mark.parametrize("form", [dict, as_a_table])
def test_a_time_limit_cuts_a_log_with_no_ends(flags, form):
    data = load_dataset(form(NOISE | flags), time_limit=200)
    assert data.episode_lengths.tolist() == [200] * 3
    assert not data.terminated.any()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("T", [352, 350, 353, 351]),
        ("t", [21.5, 21.5, 21.4, 21.6]),
        ("T", [353, 352, 351, 350]),
        ("step", [0.5, 0.1, 0.9, 0.13]),
    ],
)
@pytest.mark.parametrize("grouping", [{}, {"episode": 0}])
def test_a_column_that_only_sounds_like_the_step_orders_nothing(name, values, grouping):
    table = {name: values, "obs": [1, 2, 3, 4], "action": 0.5, "reward": 1, "done": [0, 0, 0, 1]}
    data = load_dataset(pd.DataFrame(table | grouping))
    assert data.obs.ravel().tolist() == [1, 2, 3, 4]
    assert data.episode_lengths.tolist() == [4]
    assert data.about.columns["unused"] == [name]
    assert f"data.columns.step={name}" in data.about.warnings[0]


def test_a_clock_orders_rows_and_a_named_step_is_believed():
    table = pd.DataFrame({"obs": [3, 1, 4, 2], "action": 0.5, "reward": 1, "done": [0, 0, 1, 0], "episode": 0})
    assert load_dataset(table.assign(t=[0.1, 0, 0.15, 0.05])).obs.ravel().tolist() == [1, 2, 3, 4]
    assert load_dataset(table.assign(T=[352, 350, 353, 351]), columns={"step": "T"}).obs.ravel().tolist() == [
        1,
        2,
        3,
        4,
    ]


def test_a_log_that_counts_down_is_not_read_backwards():
    with pytest.raises(InputError, match="newest first"):
        load_dataset(as_a_table(NOISE | {"step": ROW[::-1], "next_obs": NOISE["observations"], "done": ROW == 0}))


def test_a_measurement_is_not_taken_for_the_episode():
    data = load_dataset(as_a_table(NOISE | {"Ep": RNG.random(600), "done": ROW % 300 == 299}))
    assert data.episode_lengths.tolist() == [300, 300]
    assert data.about.columns["unused"] == ["Ep"]


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("obs_probe_temp", "obs"),
        ("obs_log_pressure", "obs"),
        ("obs_rain_prob", "obs"),
        ("obs_filament", "obs"),
        ("obs_enamel", "obs"),
        ("action_probe_depth", "action"),
        ("action_prob", "unused"),
        ("actionLogProbs", "unused"),
        ("obs_name", "unused"),
    ],
)
def test_only_whole_words_set_a_column_aside(tmp_path, name, role):
    data = load(tmp_path, f"obs_level,{name},action_valve,reward,done\n1,2,0.5,1,1\n")
    assert name in data.about.columns[role]


def test_obs2_is_an_entry_beside_obs1_and_the_next_observation_beside_obs(tmp_path):
    assert load(tmp_path, "obs1,obs2,action,reward,done\n1,2,0.5,1,1\n").obs.tolist() == [[1, 2]]
    assert load(tmp_path, "obs,obs2,action,reward,done\n1,2,0.5,1,1\n").next_obs.tolist() == [[2]]


def test_what_is_left_out_is_listed(tmp_path):
    assert load(tmp_path, ",obs,action,reward,done,x,\n0,1,0.5,1,1,2,\n").about.columns["unused"] == ["(column 1)", "x"]
    path = write_hdf5(tmp_path / "d.h5", **NOISE, terminals=ROW == 9, goal=ROW)
    assert list(data_info(str(path))["left_out"]) == ["goal"]


@pytest.mark.parametrize("delimiter", ";\t|")
def test_whole_numbers_with_points_need_a_key(tmp_path, delimiter):
    text = "obs;action;reward;done\n980;-1;1;0\n2.515;2;1;0\n1.040;-3;1;1\n".replace(";", delimiter)
    with pytest.raises(
        InputError, match=r"line 3.*data.decimal=point if it is 2.515.*data.decimal=comma if it is 2515"
    ):
        load(tmp_path, text)
    assert load(tmp_path, text, decimal="comma").obs.ravel().tolist() == [980, 2515, 1040]
    assert data_info(str(tmp_path / "log.csv"), ["data.decimal=point"])["obs_min"] == [pytest.approx(1.04)]


def test_another_cell_can_show_the_decimal_mark(tmp_path):
    assert load(tmp_path, "obs;action;reward;done\n2.515;-2;0.5;1\n").obs[0, 0] == pytest.approx(2.515)
    assert load(tmp_path, "obs;action;reward;done\n1.234.567;-2;1;1\n").obs[0, 0] == 1234567


STEPS = "note,obs,action,reward,done\n,1,0.1,1,0\n,2,0.2,1,0\n,3,0.3,1,1\n"


@pytest.mark.parametrize(
    "last", ["Total,6,0.6,3,1", "Grand total:,,,3,", ",6,0.6,3,1", "Yhteensa,6,0.6,3,1", "Sum,6,0.6,3,1\nMax,3,0.3,1,1"]
)
def test_totals_are_left_out_with_a_warning(tmp_path, last):
    data = load(tmp_path, STEPS + last)
    assert data.obs.ravel().tolist() == [1, 2, 3]
    assert "ine 5" in data.about.warnings[0]


def test_subtotals_are_left_out_and_a_lasting_state_is_not(tmp_path):
    assert len(load(tmp_path, STEPS + "Subtotal,6,0.6,3,1\n,5,0.5,1,1\n")) == 4
    assert len(load(tmp_path, STEPS + "total,5,0.6,3,0\ntotal,5,0.5,1,1\n")) == 5
    assert len(load(tmp_path, STEPS.replace("\n,", "\nmax,") + "max,5,0.5,1,1\n")) == 4


@pytest.mark.parametrize("summary", ["sum", "mean"])
def test_a_frames_row_of_totals(summary):
    table = pd.DataFrame({"obs_0": RNG.random(20), "obs_1": RNG.random(20), "action": RNG.random(20), "reward": 1})
    table["done"] = 1.0 * (np.arange(20) % 10 == 9)
    table.loc["all"] = table.agg(summary)
    assert len(load_dataset(table.astype(float))) == 20


def test_a_row_of_units_is_told_from_a_bad_row(tmp_path):
    assert "Line 2" in load(tmp_path, "obs,action,reward,done\nK,%,1,-\n1,0.5,1,1\n").about.warnings[0]
    with pytest.raises(InputError, match="line 2, column 'obs': 'Bad'"):
        load(tmp_path, "obs,action,reward,done\nBad,0.5,1,0\n1,0.5,1,1\n")


def test_an_episode_that_lacks_its_final_observation(tmp_path):
    with h5py.File(write_minari(tmp_path) / "data/main_data.hdf5", "a") as file:
        file["episode_1/observations"].resize(4, axis=0)
    data = load_dataset(tmp_path)
    assert data.steps == 11
    assert np.array_equal(data.next_obs[3:6], EPISODES[1]["obs"][1:4])
    assert np.array_equal(data.next_obs[6:], EPISODES[2]["obs"][1:])
    assert "number 1" in data.about.warnings[0]


def test_a_demonstration_that_lacks_its_next_observations(tmp_path):
    written = writers.robomimic(tmp_path / "d.h5", EPISODES, np.random.default_rng(0))
    with h5py.File(written.source, "a") as file:
        del file["data/demo_2/next_obs"]
    assert len(load_dataset(written.source)) == 10


def test_huge_values_are_named_and_every_range_is_shown(tmp_path, capsys):
    load(tmp_path, "obs_level,obs_flow,action,reward,done\n1,2,0.5,-1,0\n3,1e15,0.7,-9.9e20,1\n")
    out = call(capsys, "data", "info", tmp_path / "log.csv")[1]
    assert "Observation entry 1 ('obs_flow') is huge" in out
    assert "The reward is huge" in out
    assert "Range, obs 0 ('obs_level') 1 to 3" in " ".join(out.split())


def test_a_huge_reward_leaves_later_returns_alone():
    data = load_dataset(NOISE | {"rewards": np.where(ROW == 0, 1e30, 1), "timeouts": ROW % 300 == 299})
    assert data.episode_returns[1] == 300


def test_a_workbook_with_two_logs_needs_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    for name, obs in (("May", 2.515), ("June", 7)):
        sheet = book.create_sheet(name)
        sheet.append(["obs", "action", "reward", "done"])
        sheet.append([obs, -1, 1, True])
    book.save(tmp_path / "log.xlsx")
    with pytest.raises(InputError, match=r"May, June.*data.sheet"):
        load_dataset(tmp_path / "log.xlsx")
    assert load_dataset(tmp_path / "log.xlsx", sheet="May").obs[0, 0] == pytest.approx(2.515)


def test_archives_that_cannot_be_one_table(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        archive.writestr("a.csv", STEPS)
        archive.writestr("b.csv", STEPS)
    with pytest.raises(InputError, match=r"2 files, a.csv, b.csv"):
        load_dataset(tmp_path / "two.zip")
    (tmp_path / "cut.gz").write_bytes(gzip.compress(STEPS.encode())[:-9])
    with pytest.raises(InputError, match="cut off"):
        load_dataset(tmp_path / "cut.gz")
    (tmp_path / "large.gz").write_bytes(gzip.compress(STEPS.encode() + b"\n" * 10**7))
    monkeypatch.setattr(budget, "free_memory", lambda: 10**7)
    with pytest.raises(InputError, match="of memory is free"):
        load_dataset(tmp_path / "large.gz")


@pytest.mark.parametrize("marks", [{"step": ROW % 250}, {"trajectory": ROW // 250}, {"timeout": ROW % 250 == 249}])
@pytest.mark.parametrize("chance", [0.1, 0.7])
def test_chunks_do_not_hide_episodes_whose_resets_cannot_be_seen(marks, chance):
    done = (np.random.default_rng(1).random(600) < chance) | (ROW % 250 == 249) | (ROW == 599)
    assert len(load_dataset(as_a_table(NOISE | {"terminated": done} | marks)).episode_lengths) == done.sum()


def test_the_time_left_does_not_reverse_an_episode():
    table = pd.DataFrame({"episode": 0, "t": [3, 2, 1], "obs": [10, 11, 12], "action": 0.5, "reward": 1})
    assert load_dataset(table.assign(done=[0, 0, 1])).obs.ravel().tolist() == [10, 11, 12]
    assert load_dataset(table.assign(done=[1, 0, 0])).obs.ravel().tolist() == [12, 11, 10]
    assert "were reversed" in load_dataset(table).about.warnings[0]


def test_a_step_and_a_temperature_side_by_side(tmp_path):
    data = load(tmp_path, "T,t,obs,action,reward,done\n352,0,1,0.5,1,0\n350,1,2,0.5,1,1\n")
    assert data.about.columns["step"] == ["t"]


def test_a_note_that_says_total_drops_no_step(tmp_path):
    assert len(load(tmp_path, STEPS + "Total,5,0.6,1,0\n,5,0.5,1,1\n")) == 5
