"""Logs as a historian exports them."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from helpers import call
from numpy.testing import assert_allclose, assert_array_equal

from evorl_ext import InputError, load_dataset
from evorl_ext.datasets.history import lag_of
from evorl_ext.datasets.tables import sheets, sources

KEYS = {"columns": {"obs": ["row", "feed (kg/s)"], "action": "valve"}, "reward": "-abs(next(row) - 2 * row)"}


def log(rows=60, period="min"):
    """`row` counts the true steps, so that a wrong link shows."""
    row = np.arange(rows)
    table = {"stamp": pd.date_range("2026-02-01 23:30", periods=rows, freq=period), "mode": "AUTO", "row": row + 0.25}
    return pd.DataFrame(table | {"feed (kg/s)": 10.5 + row % 7, "valve": 34 + row * 7 % 33}).astype(
        {"feed (kg/s)": object}
    )


def read(table, tmp_path, **keys):
    table.to_csv(tmp_path / "log.csv", index=False)
    return load_dataset(tmp_path / "log.csv", **KEYS | keys)


def starts(data):
    assert_array_equal(data.next_obs[:, 0], data.obs[:, 0] + 1)
    return (data.obs[:, 0] - 0.25).astype(int).tolist()


def spoiled():
    table = log()
    table.loc[10, "feed (kg/s)"], table.loc[15, "feed (kg/s)"] = None, "Bad"
    table.loc[20:24, "mode"] = "MAN"
    table.loc[40:, "stamp"] += pd.Timedelta("9h")
    return pd.concat([table, table[50:51]]).sort_values("stamp", ascending=False)


def as_text(table, path, encoding="utf-8", title="", **form):
    path.write_bytes((title + table.to_csv(index=False, **form)).encode(encoding))


def german(table, path):
    table["feed (kg/s)"] = [str(cell).replace(".", ",") if cell else None for cell in table["feed (kg/s)"]]
    as_text(table, path, "windows-1252", "Anlage Süd\n\n", sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")


def with_units_and_totals(table, path):
    head, *lines = table.to_csv(index=False).splitlines()
    path.write_text("\r\n".join([head, ",,1,kg/s,%", *lines[:9], "", head, *lines[9:], "Total,,1785,800,2900"]))


def in_two_columns(table, path):
    stamp = table.pop("stamp").dt
    as_text(table.assign(Date=stamp.strftime("%m/%d/%Y"), Time=stamp.strftime("%I:%M:%S %p")), path)


SAVERS = {
    "plain": as_text,
    "shuffled": lambda table, path: as_text(table.sample(frac=1, random_state=0), path),
    "german": german,
    "utf-16": lambda table, path: as_text(table, path, "utf-16", sep="\t"),
    "units": with_units_and_totals,
    "two-columns": in_two_columns,
    "day-first": lambda table, path: as_text(table, path, date_format="%d/%m/%Y %H:%M:%S"),
    "historian": lambda table, path: as_text(table, path, date_format="%d-%b-%y %H:%M:%S"),
    "zoned": lambda table, path: as_text(table.assign(stamp=table.stamp.dt.tz_localize("Europe/Berlin")), path),
    "seconds": lambda table, path: as_text(table.assign(time=table.pop("stamp").to_numpy("M8[s]").astype(int)), path),
    "unnamed": lambda table, path: table.set_index("stamp").rename_axis(None).to_csv(path),
    "elapsed": lambda table, path: as_text(table.assign(stamp=table.stamp - table.stamp.min()), path),
    "named-unit": lambda table, path: as_text(
        table.assign(time_seconds=table.pop("stamp").to_numpy("M8[s]").astype(int)), path
    ),
    "over-midnight": lambda table, path: as_text(table.rename(columns={"stamp": "Time"}), path, date_format="%H:%M"),
    "year-first": lambda table, path: as_text(table, path, date_format="%y-%m-%d %H:%M"),
    "utc": lambda table, path: as_text(table, path, date_format="%Y-%m-%d %H:%M:%S UTC"),
    "twelve-hours": lambda table, path: as_text(table, path, date_format="%Y-%m-%d %I:%M:%S %p"),
    "offset": lambda table, path: as_text(table, path, date_format="%d.%m.%Y %H:%M:%S +0100"),
    "digits": lambda table, path: as_text(table.rename(columns={"stamp": "time"}), path, date_format="%Y%m%d%H%M%S"),
    "bare-midnight": lambda table, path: path.write_text(
        table.to_csv(index=False, date_format="%d.%m.%Y %H:%M").replace(" 00:00", "")
    ),
    "gzip": lambda table, path: path.write_bytes(gzip.compress(table.to_csv(index=False).encode())),
    "xlsx": lambda table, path: table.to_excel(path.open("wb"), index=False),
    "parquet": lambda table, path: table.astype({"feed (kg/s)": "string"}).to_parquet(path),
    "frame": lambda table, path: table.set_index("stamp"),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_no_transition_spans_a_gap_a_failed_reading_or_a_row_that_is_not_kept(saver, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_ROWS", 7)
    monkeypatch.setattr(sheets, "_BLOCK_BYTES", 1024)
    frame = SAVERS[saver](spoiled(), tmp_path / "log")
    data = load_dataset(frame if saver == "frame" else tmp_path / "log", **KEYS, where="mode == 'AUTO'")
    assert starts(data) == sorted(set(range(59)) - {9, 10, 14, 15, *range(19, 25), 39})
    assert_allclose(data.reward, -np.abs(1 - data.obs[:, 0]))
    assert_allclose(data.obs[:, 1], 10.5 + np.array(starts(data)) % 7)
    assert not data.terminated.any()
    assert not data.about.discrete
    assert data.about.labels.obs[1].unit == "kg/s"
    found = data.about.timing
    assert found["period"] in ("1 min", "60")
    assert {key: found[key] for key in ("gaps", "duplicates", "dropped_transitions", "rows_not_selected")} == {
        "gaps": 1,
        "duplicates": 1,
        "dropped_transitions": 4,
        "rows_not_selected": 5,
    }


def test_info_reports_the_period_gaps_and_losses(tmp_path, capsys):
    as_text(spoiled(), tmp_path / "log.csv")
    keys = ["data.columns.obs=[row,feed (kg/s)]", "data.columns.action=valve", "data.reward=`feed (kg/s)`"]
    said = call(capsys, "data", "info", tmp_path / "log.csv", *keys)[1]
    assert "1 min, newest first; 1 gap(s), the longest 9.017 h; 1 duplicate time(s)" in said
    assert "4 transition(s), for 2 blank or bad cell(s) in 'feed (kg/s)'" in said
    assert json.loads(call(capsys, "data", "info", tmp_path / "log.csv", *keys, "--json")[1])["continuing"]


def test_a_simulators_log_is_ordered_by_its_timestamps_only_if_they_fall(tmp_path):
    table = log(20).drop(columns="mode").assign(reward=1.0, episode=np.arange(20) // 10)
    table.loc[5:, "stamp"] += pd.Timedelta("1h")  # a pause, in wall time
    assert starts(read(table, tmp_path, reward=None)) == [*range(9), *range(10, 19)]
    assert starts(read(table[::-1], tmp_path, reward=None)) == [0, 1, 2, 3, 5, 6, 7, 8, *range(10, 19)]


def test_episodes_flags_and_time_limits_go_with_a_computed_reward(tmp_path):
    table = log(30).drop(columns="stamp")
    data = read(table.assign(done=np.arange(30) % 10 == 9), tmp_path, reward="row")
    assert data.obs[data.terminated, 0].tolist() == [9.25, 19.25, 29.25]
    assert data.episode_returns.tolist() == [47.5, 147.5, 247.5]
    assert starts(read(log(30), tmp_path, time_limit=10)) == [row for row in range(29) if row % 10 != 9]
    assert "one unbroken run" in read(table, tmp_path).about.warnings[0]


def test_rows_that_share_a_time_and_differ_are_dropped_or_told_apart(tmp_path):
    table = log()
    assert set(range(59)) - set(starts(read(pd.concat([table, table[5:6].assign(valve=0)]), tmp_path))) == {4, 5}
    both = pd.concat([table.assign(unit="a"), table.assign(unit="b", row=table.row + 100)]).sort_values("stamp")
    with pytest.raises(InputError, match=r"60 rows that repeat a time.*data.columns.episode"):
        read(both, tmp_path)
    data = read(both, tmp_path, columns=KEYS["columns"] | {"episode": "unit"})
    assert sorted(starts(data)) == [*range(59), *range(100, 159)]


def test_text_columns_become_categories(tmp_path):
    table = log(9).assign(mode=["up", "down", "off"] * 3, pump=["ON", "OFF", "OFF"] * 3)
    table.loc[4, "mode"] = "Bad"
    data = read(table, tmp_path, columns={"obs": ["row", "mode"], "action": "pump"}, max_dropped=0.5)
    assert data.about.labels.entries == ["row", "mode=down", "mode=off", "mode=up"]
    assert starts(data) == [0, 1, 2, 5, 6, 7]
    assert data.obs[:3, 1:].tolist() == [[0, 0, 1], [1, 0, 0], [0, 1, 0]]
    assert data.about.labels.action[0].categories == ("OFF", "ON")
    assert data.action[:3, 0].tolist() == [1, 0, 0]
    assert data.about.discrete


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("feed (kg/s) * 2", 23),
        ("`feed (kg/s)` + feed_kg_s - 'feed (kg/s)'", 11.5),
        ("next_row + next(feed (kg/s) - row)", 12.5),
        ("max(row, 2, valve / 41) + sqrt(4) ** 2 % 3", 3),
        ("-1 if 0 < row < 2 and not mode != 'AUTO' else 1", -1),
        ("(mode in ['AUTO', 'CAS']) + ((valve > 50) | (row == 1.25))", 2),
        ("stamp >= '2026-02-01 23:31'", 1),
    ],
)
def test_expressions(text, value, tmp_path):
    assert read(log(), tmp_path, reward=text).reward[1] == value


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"reward": "-abs(vlave - 3)"}, "no such column. Did you mean 'valve'"),
        ({"reward": "row + __import__('pathlib').Path('ran').touch()"}, "is not arithmetic"),
        ({"reward": "row + open('ran', 'w')"}, "is not arithmetic"),
        ({"reward": "row.real"}, "is not arithmetic"),
        ({"reward": "[own for own in row]"}, "is not arithmetic"),
        ({"reward": "row; valve"}, "cannot be read as one expression"),
        ({"reward": "row ^ 2"}, r"Write \*\* for a power"),
        ({"reward": "row * 9 ** 9 ** 9"}, "59 of 59 .* in 'the reward'"),
        ({"reward": "3"}, "names no column"),
        ({"reward": "mode + 1"}, "'mode', which is text"),
        ({"reward": "abs(row, 2)"}, "It takes 1"),
        ({"where": "mode == 'auto'"}, "Did you mean 'AUTO'"),
        ({"where": "mode == 'MAN'"}, "keeps no row"),
        ({"columns": KEYS["columns"] | {"time": "mode"}}, "cannot be read as a time"),
        ({"reward": None}, "compute one with data.reward"),
    ],
)
def test_bad_keys_are_named_and_nothing_in_them_runs(keys, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        read(log(), tmp_path, **keys)
    assert not (tmp_path / "ran").exists()


def test_a_log_that_loses_too_much_is_refused(tmp_path):
    table = log()
    table.loc[::6, "feed (kg/s)"] = "I/O Timeout"
    with pytest.raises(InputError, match=r"19 of 59 transitions are lost, past the 20% allowed.*10 in 'feed \(kg/s\)'"):
        read(table, tmp_path)
    assert len(read(table, tmp_path, max_dropped=0.4)) == 40


def test_a_row_with_a_cell_too_many_is_named(tmp_path):
    (tmp_path / "log.csv").write_text(log().to_csv(index=False).replace("7.25", "7,25", 1))
    with pytest.raises(InputError, match="line 9 has 6 cells"):
        load_dataset(tmp_path / "log.csv", **KEYS)


def test_dates_that_could_be_either_way_round_get_a_message(tmp_path):
    as_text(log(10, "D"), tmp_path / "log.csv", date_format="%d/%m/%Y")
    with pytest.raises(InputError, match="the day or the month may come first"):
        load_dataset(tmp_path / "log.csv", **KEYS)
    assert len(load_dataset(tmp_path / "log.csv", **KEYS, time_format="%d/%m/%Y")) == 9


def test_history_stacks_readings_and_actions_and_starts_again_after_a_gap(tmp_path):
    data = read(log().drop(index=30), tmp_path, history=2)
    rest = data.about.first_action[0]
    assert data.obs[2].tolist() == [2.25, 12.5, 1.25, 11.5, 41, 0.25, 10.5, 34]
    assert data.obs[29].tolist() == [31.25, 13.5, 31.25, 13.5, rest, 31.25, 13.5, rest]
    assert_array_equal(data.next_obs[:28], data.obs[1:29])


@pytest.mark.parametrize(("delay", "lag"), [(0, 0), (3, 3), (5, 6)])
def test_dead_time_is_found_and_a_curve_is_not_taken_for_it(delay, lag):
    rng, level = np.random.default_rng(0), np.zeros(3000)
    valve = rng.uniform(-1, 1, 3000)
    for i in range(2999):
        level[i + 1] = level[i] - 0.3 * np.sin(level[i]) + 0.4 * valve[i - delay] + 0.02 * rng.normal()
    assert lag_of(load_dataset(pd.DataFrame({"obs": level, "action": valve}), reward="obs")) == lag


def test_a_column_called_the_time_is_read_or_refused(tmp_path):
    table = log().rename(columns={"stamp": "timestamp"})[::-1]
    as_text(table, tmp_path / "log.csv", date_format="%B %d %Y %Hh%M")
    with pytest.raises(InputError, match="cannot be read as a time"):
        load_dataset(tmp_path / "log.csv", **KEYS)
    assert starts(load_dataset(tmp_path / "log.csv", **KEYS, time_format="%B %d %Y %Hh%M")) == list(range(59))


def test_hours_with_no_date_cannot_be_sorted(tmp_path):
    as_text(log().rename(columns={"stamp": "time"}).sample(frac=1, random_state=0), tmp_path / "a", date_format="%H:%M")
    with pytest.raises(InputError, match="hours with no date"):
        load_dataset(tmp_path / "a", **KEYS)


def test_a_date_column_is_compared_as_a_date(tmp_path):
    in_two_columns(log(), tmp_path / "log.csv")
    assert starts(load_dataset(tmp_path / "log.csv", **KEYS, where="Date == '2026-02-02'")) == list(range(30, 59))


def test_a_word_that_an_expression_names_is_no_failed_reading(tmp_path):
    data = read(log(9).assign(mode=["Run", "Idle", "Error"] * 3), tmp_path, reward="-(mode == 'Error')")
    assert data.reward.tolist() == [0, 0, -1, 0, 0, -1, 0, 0]


def test_blank_alarms_are_none_and_a_no_among_readings_is_a_failure(tmp_path):
    table = log().assign(alarm=None)
    table.loc[5, "alarm"], table.loc[20, "feed (kg/s)"] = "HI", "No"
    assert set(range(59)) - set(starts(read(table, tmp_path, where="alarm != 'HI'"))) == {4, 5, 19, 20}


def test_a_sentinel_is_found_in_a_column_of_32_bit_floats():
    table = log().astype({"feed (kg/s)": "float32"})
    table.loc[7, "feed (kg/s)"] = np.float32(-999.9)
    assert set(range(59)) - set(starts(load_dataset(table, **KEYS, where="feed_kg_s != -999.9"))) == {6, 7}


@pytest.mark.parametrize("flag_on", [3, 4])
@pytest.mark.parametrize("marks", [["episode", "terminated"], ["terminated"]])
def test_a_row_of_the_final_state_gives_the_last_transition(flag_on, marks, tmp_path):
    at = np.arange(15)
    table = log(15).drop(columns="stamp")
    table = table.join(pd.DataFrame({"episode": at // 5, "terminated": at % 5 == flag_on})[marks])
    table["valve"] = table.valve.mask(at % 5 == 4)
    data = read(table, tmp_path, reward="next(row)")
    assert starts(data) == [row for row in at if row % 5 != 4]
    assert data.reward[data.terminated].tolist() == [4.25, 9.25, 14.25]
    assert data.episode_lengths.tolist() == [4, 4, 4]


@pytest.mark.parametrize("column", ["step", "t"])
def test_a_gap_in_the_steps_is_not_linked(column, tmp_path):
    table = log().assign(stamp=pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(60) // 20, "s"))
    table[column] = np.arange(60) * (1 if column == "step" else 0.1)
    assert set(range(59)) - set(starts(read(table.drop(index=30), tmp_path))) == {29, 30}


def test_a_recipes_phase_ends_no_episode(tmp_path):
    assert starts(read(log().assign(Step=np.arange(60) // 5 % 3), tmp_path)) == list(range(59))


@pytest.mark.parametrize("ids", [("1.1", "1.10"), ("2026-001", "2026-002"), ("9" * 17 + "8", "9" * 18)])
def test_batches_are_told_apart_as_text(ids, tmp_path):
    table = log().assign(batch=np.repeat([*ids, ""], 20))
    table.loc[40:, "mode"] = "MAN"
    keys = {"columns": KEYS["columns"] | {"episode": "batch"}}
    assert starts(read(table, tmp_path, **keys, where="mode == 'AUTO'")) == [*range(19), *range(20, 39)]
    with pytest.raises(InputError, match="line 42, column 'batch' is blank"):
        read(table, tmp_path, **keys)


def test_where_picks_one_of_several_units(tmp_path):
    both = pd.concat([log().assign(unit="a"), log().assign(unit="b", row=lambda table: table.row + 100)])
    assert starts(read(both.sort_values("stamp"), tmp_path, where="unit == 'b'")) == list(range(100, 159))


@pytest.mark.parametrize(("foot", "said"), [("Average,9,9,9,x\n\n", "totals"), ("AUTO,60.25,14.5,5", "cut off")])
def test_the_foot_of_a_log_with_no_clock_is_left_out(foot, said, tmp_path):
    (tmp_path / "log.csv").write_text(log().drop(columns="stamp").assign(note="x").to_csv(index=False) + foot)
    data = load_dataset(tmp_path / "log.csv", **KEYS)
    assert starts(data) == list(range(59))
    assert said in data.about.warnings[0]


def test_a_second_header_in_another_order_is_refused(tmp_path):
    table = log()
    moved = table[30:][["stamp", "mode", "row", "valve", "feed (kg/s)"]]
    (tmp_path / "log.csv").write_text(table[:30].to_csv(index=False) + moved.to_csv(index=False))
    with pytest.raises(InputError, match="its header comes again"):
        load_dataset(tmp_path / "log.csv", **KEYS)


@pytest.mark.parametrize("name", ["yield", "101-TI", "cond \u00b5S", "\u00b5S"])
def test_any_column_can_be_named_as_it_stands(name, tmp_path):
    assert read(log().assign(**{name: 3.0, "TI": 1.0}), tmp_path, reward=f"2 * {name}").reward[0] == 6
