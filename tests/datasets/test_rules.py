"""A file gives the fingerprint that it gave in each release, if it is read by that release's rules."""

import numpy as np
import pandas as pd
import pytest

from evorl_ext import InputError
from evorl_ext.datasets.load import read_dataset
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.datasets.rules import RULES

ROW = np.arange(40)
LAST = ROW % 10 == 9
WALK = ROW % 10 / 8 + ROW // 10 * 16  # it jumps between episodes
STEPS = pd.DataFrame({"obs_x": WALK, "action": ROW % 7 / 4, "reward": 1 + ROW % 3})
EPISODES = STEPS.assign(timeout=LAST)
STAMPS = pd.date_range("2026-01-01", periods=40, freq="min")


def csv(table, **form):
    return table.to_csv(index=False, **form)


FILES = {
    "a plant's log": (csv(STEPS.assign(time=STAMPS)[::-1]), {}),
    "a computed reward": (csv(EPISODES), {"reward": "obs_x"}),
    "a temperature": (csv(EPISODES.assign(T=350 + ROW * 7 % 41, episode=ROW // 10)), {}),
    "a probe": (csv(EPISODES.assign(obs_probe=ROW)), {}),
    "totals": (csv(STEPS.assign(done=LAST, note="")) + "5,5,5,1,Total\n", {}),
    "thousands": (csv(EPISODES.assign(obs_x="2.515", action=ROW % 2), sep=";"), {}),
    "a short time limit": (csv(EPISODES), {"time_limit": 4}),
    "flags at a goal": (csv(EPISODES.assign(terminal=np.isin(ROW, [4, 5, 6, 7]))), {}),
    "units": (csv(STEPS.assign(time=STAMPS, action=[f"{row % 3}.5%" for row in ROW])), {}),
    "lists": (csv(EPISODES.assign(obs_x=[f"[0,{row} 2,5]" for row in ROW], action=ROW % 2), sep=";"), {}),
    "shuffled steps": (csv(STEPS.assign(step=ROW, done=ROW == 39).iloc[ROW * 7 % 40]), {}),
    "an unused flag": (csv(STEPS.assign(done=LAST, trunc=LAST)), {}),
    "reset rows": (csv(STEPS.assign(done=ROW % 10 == 8, reward=~LAST)), {}),
    "blank flags": (csv(STEPS.assign(timeout=np.where(LAST, 1, np.nan))), {"max_dropped": 1}),
    "jumps": (csv(STEPS.assign(next_obs_x=WALK + 1 / 8, timeout=ROW % 20 == 19)), {}),
    "a failed reading": (csv(STEPS.assign(time=STAMPS, obs_x=np.where(ROW == 20, -9999, WALK))), {}),
}
# How each fingerprint starts under rules 1, 2 and 3. None is a refusal.
FINGERPRINTS = {
    "a plant's log": ["5197d1db", "445a1680", "445a1680"],
    "a computed reward": [None, "257395f5", "257395f5"],
    "a temperature": ["48e19153", "ea6b31f3", "ea6b31f3"],
    "a probe": ["ea6b31f3", "c3105718", "c3105718"],
    "totals": ["4add5b14", "76335ae3", "76335ae3"],
    "thousands": ["dde1a12b", None, None],
    "a short time limit": ["ea6b31f3", "70175fac", "70175fac"],
    "flags at a goal": ["fedfcb80", "c0424fc4", "c0424fc4"],
    "units": [None, "b024f1fa", "6299491d"],
    "lists": ["ada8f061", "ada8f061", "ec7a56c4"],
    "shuffled steps": ["6384253f", "6384253f", "70e0dde8"],
    "an unused flag": ["76335ae3", "76335ae3", "ea6b31f3"],
    "reset rows": ["e638a8f2", "e638a8f2", "a0e47953"],
    "blank flags": ["ea6b31f3", None, "ea6b31f3"],
    "jumps": ["0b3765b3", "0b3765b3", "d1fe84c8"],
    "a failed reading": ["4064593b", "4064593b", "45428e40"],
}


def fingerprint(path, keys, version):
    try:
        return read_dataset(path, ReadOptions(**keys), RULES[version]).fingerprint()[:8]
    except InputError:
        return None


@pytest.mark.parametrize("name", FILES)
def test_old_rules_give_old_fingerprints(name, tmp_path):
    text, keys = FILES[name]
    (tmp_path / "log.csv").write_text(text)
    assert [fingerprint(tmp_path / "log.csv", keys, version) for version in (1, 2, 3)] == FINGERPRINTS[name]
