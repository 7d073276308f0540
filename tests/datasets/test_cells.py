"""Numbers with units, lists with decimal commas, and codes for a failed reading."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from evorl_ext import InputError, load_dataset

ROW = np.arange(40)
VALVE, LEVEL = 40 + ROW % 13 * 1.5, 10.5 + ROW * 7 % 11
PLANT = {"columns": {"obs": "level", "action": "valve"}, "reward": "-abs(level - 12)"}


def plant(**columns):
    stamps = pd.date_range("2026-01-01", periods=len(ROW), freq="min")
    return pd.DataFrame({"time": stamps, "level": LEVEL, "valve": VALVE} | columns)


def load(tmp_path, text, **keys):
    (tmp_path / "log.csv").write_text(text, encoding="utf-8")
    return load_dataset(tmp_path / "log.csv", **keys)


@pytest.mark.parametrize(
    ("form", "unit"),
    [
        ("{} 1/min", "1/min"),
        ("{} [K]", "K"),
        ("EUR {}", "EUR"),
        ("tensor({})", None),
        ("{}%", "%"),
        ("{} %", "%"),
        ("{} kg/s", "kg/s"),
        ("{}°C", "°C"),
        ("${}", "$"),
        ("{} ft", "ft"),
    ],
)
@pytest.mark.parametrize("kind", ["plant", "episodes"])
@pytest.mark.parametrize("saved_as", ["csv", "german csv", "parquet", "frame"])
def test_a_number_with_a_unit_is_a_number(form, unit, kind, saved_as, tmp_path):
    table, keys = plant(level=list(map(form.format, LEVEL)), valve=list(map(form.format, VALVE))), PLANT
    if kind == "episodes":
        table, keys = table.drop(columns="time").assign(reward=1, timeout=ROW == 39), {"columns": PLANT["columns"]}
    if saved_as == "frame":
        data = load_dataset(table, **keys)
    elif saved_as == "parquet":
        table.to_parquet(tmp_path / "log")
        data = load_dataset(tmp_path / "log", **keys)
    else:
        text = table.to_csv(index=False)
        data = load(tmp_path, text if saved_as == "csv" else text.replace(",", ";").replace(".", ","), **keys)
    assert_allclose(np.c_[data.obs, data.action], np.c_[LEVEL, VALVE][:-1])
    assert not data.about.discrete
    assert data.about.labels.obs[0].unit == data.about.labels.action[0].unit == unit


def test_a_failed_reading_among_quantities_drops_its_row():
    level = [f"{value:.0f} widgets" for value in LEVEL]
    data = load_dataset(plant(level=[*level[:5], "Bad", *level[6:]]), **PLANT)
    assert_allclose(data.obs[:, 0], np.delete(LEVEL.round(), [4, 5, 39]))


@pytest.mark.parametrize(
    ("cells", "message"), [(["950 W", "1.2 kW"], "mixes units"), (["41.5%", "0.42"], "percentages with fractions")]
)
def test_a_column_in_two_units_is_refused(cells, message):
    with pytest.raises(InputError, match=f"column 'valve' .*{message}"):
        load_dataset(plant(valve=cells * 20), **PLANT)


@pytest.mark.parametrize(
    "labels", [["1st", "2nd"], ["1A", "2B"], ["1 Low", "2 High"], ["304L", "316L"], ["Line 1", "Line 2"]]
)
def test_labels_that_start_with_a_digit_stay_choices(labels):
    assert load_dataset(plant(valve=labels * 20), **PLANT).about.labels.action[0].categories == tuple(labels)


@pytest.mark.parametrize("cell", ["[0,60 25,91]", '"[0,60; 25,91]"', "[0,60, 25,91]", "[ 0,6  25,91 ]", "[0.6, 25.91]"])
@pytest.mark.parametrize("keys", [{}, {"reward": "action"}])
@pytest.mark.parametrize("action", ["0,15", "2"])
def test_a_list_may_have_decimal_commas(cell, keys, action, tmp_path):
    rows = "".join(f"{cell};{action};1;{int(row == 9)}\n" for row in range(10))
    assert_allclose(load(tmp_path, f"obs;action;reward;done\n{rows}", **keys).obs[0], [0.6, 25.91])


def test_a_list_whose_commas_could_be_either_is_refused(tmp_path):
    text = "obs;action;reward;done\n[0,60];0,5;1;1\n"
    with pytest.raises(InputError, match=r"line 2, column 'obs'.*data.decimal=comma"):
        load(tmp_path, text)
    assert_allclose(load(tmp_path, text, decimal="comma").obs, [[0.6]])
    assert load(tmp_path, 'obs,action,reward,done\n"[0,60]",0.5,1,1\n').obs.tolist() == [[0, 60]]


@pytest.mark.parametrize("code", [-9999, -999.9, -999.25, 9999, -32768, 65535, 3276.7, -273.15, 3.4e38])
@pytest.mark.parametrize("column", ["level", "valve"])
def test_a_code_for_a_failure_is_in_no_transition(code, column, tmp_path):
    table = plant()
    table.loc[20, column] = code
    data = load(tmp_path, table.to_csv(index=False), **PLANT)
    kept = np.delete(ROW, [19, 20, 39])
    assert_allclose(np.c_[data.obs, data.next_obs, data.action], np.c_[LEVEL[kept], LEVEL[kept + 1], VALVE[kept]])
    assert_allclose(data.reward, -np.abs(LEVEL[kept] - 12))
    assert len(load(tmp_path, table.to_csv(index=False), **PLANT, missing=[])) == 39


@pytest.mark.parametrize("readings", [990 + ROW, np.where(ROW == 20, 999, 1013 + ROW % 3), np.where(ROW % 9, 350.5, 0)])
def test_true_readings_that_resemble_a_code_are_kept(readings):
    assert len(load_dataset(plant(level=readings), **PLANT)) == 39


def test_a_plants_own_code_is_asked_about():
    table = plant(level=np.where(ROW == 20, -8888, LEVEL))
    with pytest.raises(InputError, match=r"column 'level' holds -8888.*data.missing=\[-8888\]"):
        load_dataset(table, **PLANT)
    assert load_dataset(table, **PLANT, missing=-8888).obs.min() == LEVEL.min()


def test_codes_that_are_named_add_to_the_usual_ones():
    table = plant(level=np.select([ROW == 10, ROW == 20, ROW == 30], [-8888, -7777, -9999], LEVEL))
    with pytest.raises(InputError, match=r"data.missing=\[-8888,-7777\]"):
        load_dataset(table, **PLANT)
    assert load_dataset(table, **PLANT, missing=[-8888, -7777]).obs.min() == LEVEL.min()


def test_a_sensor_that_drops_to_zero_is_asked_about_and_a_plant_that_is_off_is_not():
    with pytest.raises(InputError, match=r"data.missing=\[0\]"):
        load_dataset(plant(level=np.where(ROW == 20, 0, 350 + LEVEL / 10)), **PLANT)
    assert len(load_dataset(plant(level=np.where(ROW // 5 == 4, 0, 350 + LEVEL / 10)), **PLANT)) == 39


def test_rows_that_where_drops_count_as_no_loss():
    table = plant(level=np.where(ROW < 20, -9999, LEVEL))
    assert len(load_dataset(table, **PLANT, where="level != -9999")) == 19


def test_whole_episodes_with_a_code_are_refused_but_a_penalty_is_believed():
    arrays = {"obs": LEVEL, "action": VALVE, "reward": np.where(ROW == 39, -9999, 1), "done": ROW == 39}
    assert load_dataset(arrays).reward.min() == load_dataset(pd.DataFrame(arrays)).reward.min() == -9999
    arrays["obs"] = np.where(ROW == 20, -9999, LEVEL)
    with pytest.raises(InputError, match=r"obs entry 0 holds -9999 in 1 row.*data.missing=\[\]"):
        load_dataset(arrays)
    with pytest.raises(InputError, match=r"column 'obs' holds -9999.*data.missing=\[-9999\]"):
        load_dataset(pd.DataFrame(arrays))
    assert load_dataset(pd.DataFrame(arrays), missing=[-9999]).next_obs.min() == LEVEL.min()


@pytest.mark.parametrize("cell", ["#DIV/0!", "<0.1", "about 12.5", "12.5 (estimated)"])
def test_a_remark_with_a_digit_among_readings_is_no_reading(cell, tmp_path):
    table = plant(level=[*LEVEL[:5], cell, *LEVEL[6:]])
    assert_allclose(load(tmp_path, table.to_csv(index=False), **PLANT).obs[:, 0], np.delete(LEVEL, [4, 5, 39]))
    episodes = table.drop(columns="time").assign(reward=1, done=ROW == 39).to_csv(index=False)
    with pytest.raises(InputError, match="line 7, column 'level'"):
        load(tmp_path, episodes, columns=PLANT["columns"])


def test_a_plants_log_with_only_its_header_is_named(tmp_path):
    with pytest.raises(InputError, match="a header and no rows"):
        load(tmp_path, "time,level,valve\n", **PLANT)
