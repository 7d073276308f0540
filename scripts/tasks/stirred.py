"""pcgym's stirred reactor, which has no registered id."""

from typing import Any

import numpy as np


def stirred_tank() -> Any:
    """The coolant's temperature must bring the concentration to two set points in turn."""
    import pcgym

    return pcgym.make_env(
        {
            "model": "cstr",
            "N": 60,
            "tsim": 25,
            "SP": {"Ca": [0.85] * 30 + [0.9] * 30},
            "x0": np.array([0.8, 330, 0.8]),
            "a_space": {"low": np.array([295]), "high": np.array([302])},
            "o_space": {"low": np.array([0.7, 300, 0.8]), "high": np.array([1, 350, 0.9])},
            "r_scale": {"Ca": 1e3},
        }
    )
