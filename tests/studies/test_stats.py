"""A study's statistics, against rliable's and against a bootstrap that is written out."""

import numpy as np
import pytest
from rliable import metrics

from evorl_ext.studies import stats

RANDOM = np.random.default_rng(1)
OURS = np.round(RANDOM.normal([[0.2], [0.9], [3.0]], 0.3, (3, 5)), 1)  # rounded, so that some tie
THEIRS = np.round(RANDOM.normal([[0.3], [0.5], [2.8]], 0.3, (3, 4)), 1)


def interval(statistic, *tables):
    """Seeds are drawn within each task."""
    draws = [
        statistic(*(np.array([RANDOM.choice(row, len(row)) for row in table]) for table in tables)) for _ in range(3000)
    ]
    return np.percentile(draws, [2.5, 97.5])


def test_the_interquartile_mean():
    value, *ends = stats.interquartile_mean(OURS)
    assert value == pytest.approx(metrics.aggregate_iqm(OURS.T))
    assert ends == pytest.approx(interval(lambda table: metrics.aggregate_iqm(table.T), OURS), abs=0.025)
    assert ends[1] - ends[0] < 0.6  # drawing across the tasks would give about 1.7


def test_a_band_is_that_at_each_point():
    band = stats.interquartile_mean(np.stack([OURS, 2 * OURS], axis=1))
    np.testing.assert_allclose(np.array(band)[:, 1], 2 * np.array(stats.interquartile_mean(OURS)), atol=0.06)


def test_the_probability_of_improvement():
    def counted(ours, theirs):
        return np.mean(
            [[(a > b) + (a == b) / 2 for a in one for b in other] for one, other in zip(ours, theirs, strict=True)]
        )

    value, *ends = stats.probability_of_improvement(OURS, THEIRS)
    assert value == pytest.approx(metrics.probability_of_improvement(OURS.T, THEIRS.T))
    assert ends == pytest.approx(interval(counted, OURS, THEIRS), abs=0.025)


def test_the_performance_profile():
    value, low, high = stats.performance_profile(OURS, np.array([-9, 0.8, 9]))
    assert value.tolist() == pytest.approx([1, np.mean(OURS > 0.8), 0])
    assert [low[1], high[1]] == pytest.approx(interval(lambda table: np.mean(table > 0.8), OURS), abs=0.07)


def test_one_seed_has_no_interval():
    assert np.isnan(stats.interquartile_mean(OURS[:, :1])).tolist() == [False, True, True]
