"""When the estimates of a gain over the log add up to one that can be relied on."""

from types import SimpleNamespace

import numpy as np
import pytest

from evorl_ext.workflows.ope.estimator import Rollouts
from evorl_ext.workflows.ope.gain import Comparison, Measures

STARTS, HORIZON, DISCOUNT, LOGGED = 20, 200, 0.9, -6.0


def measures(charged, believed, by_fqe):
    """From rewards a step, with one for each of five models."""
    value, believed = (
        np.repeat(np.array(each, float)[:, None], STARTS, 1) / (1 - DISCOUNT) for each in (charged, believed)
    )
    return Measures(
        Rollouts(value, believed, value, 0 * value, 1 + 0 * value), np.full((1, STARTS), 10.0 * by_fqe), None
    )


def gain(charged, believed, by_fqe):
    starts = SimpleNamespace(
        block=np.arange(STARTS), known=np.full(STARTS, HORIZON), returns=np.full(STARTS, 10 * LOGGED)
    )
    evidence = SimpleNamespace(starts=starts, fqe=SimpleNamespace(discount=DISCOUNT), bounds=(-160.0, 0.0))
    log = measures([LOGGED] * 5, [LOGGED] * 5, LOGGED)
    return Comparison(SimpleNamespace(horizon=HORIZON), evidence, log, measures(charged, believed, by_fqe)).gain()


@pytest.mark.parametrize(
    ("charged", "believed", "by_fqe", "is_clear"),
    [
        ([-2] * 5, [-2] * 5, -6, True),
        ([-2, -2, -2, -2, -7], [-2] * 5, -3, True),  # one model is strict, and FQE confirms the rest
        ([-2, -2, -2, -2, -7], [-2] * 5, -6.5, False),
        ([-2, -2, -2, -2, -7], [-2, -2, -2, -2, -7], -3, False),  # the models disagree on what happens
        ([-7, -7, -7, -7, -4], [-2] * 5, -3, False),  # the gain is made outside the data
    ],
)
def test_a_gain_is_clear_by_the_models_alone_or_by_both_estimates(charged, believed, by_fqe, is_clear):
    found = gain(charged, believed, by_fqe)
    assert (found.low > 0) == is_clear
    assert found.low <= found.mean <= found.high
