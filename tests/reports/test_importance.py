"""Which settings mattered, on made-up searches whose scores follow known ones."""

from dataclasses import replace

import numpy as np
import pytest

from evorl_ext.reports.importance import effects, rows
from evorl_ext.storage.history import History

SPACE = {name: {"low": 0.0, "high": 1.0, "scale": "linear"} for name in ("rising", "peaked", "idle")}


def searched(seed, size=24, rounds=20, matters=1.0):
    """A copy takes its parent's luck, and so an idle value of a lucky member spreads through the population."""
    random = np.random.default_rng(seed)
    values, luck, log = random.random((3, size)), random.normal(0, 0.2, size), []
    for _ in range(rounds):
        fitness = matters * (values[0] - 4 * (values[1] - 0.5) ** 2) + luck + random.normal(0, 0.03, size)
        order, parent = np.argsort(fitness), np.arange(size)
        parent[order[: size // 4]] = random.choice(order[-(size // 4) :], size // 4)
        log.append((fitness, parent, *values))
        step = random.uniform(-0.2, 0.2, values.shape) * (parent != np.arange(size))
        values, luck = np.clip(values[:, parent] + step, 0, 1), luck[parent]
    fitness, parent, *by_name = map(np.array, zip(*log, strict=True))
    no, spent = np.zeros(fitness.shape, bool), np.arange(rounds) + 1.0
    config, hyperparams = {"pbt": {"space": SPACE}}, dict(zip(SPACE, by_name, strict=True))
    return History(None, config, None, spent, spent, spent, fitness, parent, no, ~no, no, no, hyperparams, {}, [])


@pytest.mark.parametrize("seed", range(3))
def test_those_that_move_the_score_are_named_with_their_best_values(seed):
    found = {effect.name: effect for effect in effects(searched(seed))}
    assert [found[name].moved_the_score for name in SPACE] == [True, True, False]
    assert (found["rising"].best > 0.8, abs(found["peaked"].best - 0.5) < 0.1) == (True, True)
    assert (found["rising"].edge, found["peaked"].edge) == ("high", None)


def test_inherited_luck_seldom_passes_for_an_effect():
    named = [any(effect.moved_the_score for effect in effects(searched(seed, matters=0))) for seed in range(60)]
    assert np.mean(named) <= 0.1


def test_too_few_trials_are_said_to_be():
    table = rows(effects(searched(0, size=4, rounds=1)))
    assert [row[1] for row in table[1:]] == ["too few trials"] * 3
    assert effects(replace(searched(0), lost=[[2, 3]])) == []
