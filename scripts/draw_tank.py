"""Draw docs/tank.png from a run of examples/heated_tank.py: one episode of each controller. It needs Chromium.

PYTHONPATH=examples python scripts/draw_tank.py RUN
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from heated_tank import PID, Tank
from plotly.subplots import make_subplots

import evorl_ext

_STEPS, _SEED = 200, 0
_PICTURE = Path(__file__).resolve().parent.parent / "docs" / "tank.png"


def episode(act: Callable[[Any], Any]) -> np.ndarray:
    """The target, the temperature and the valve, at each step."""
    tank, rows = Tank(), []
    obs, _ = tank.reset(seed=_SEED)
    for _ in range(_STEPS):
        valve = np.clip(np.ravel(act(obs)), 0, 1)
        rows.append((tank.target, tank.temp, valve[0]))
        obs, *_ = tank.step(valve)
    return np.array(rows).T


def acting(policy: evorl_ext.Policy) -> Callable[[Any], Any]:
    carry = policy.reset(jax.random.key(0))

    def act(obs: Any) -> Any:
        nonlocal carry
        action, carry = policy(obs, carry)
        return action

    return act


def main(run: str) -> None:
    figure = make_subplots(2, 1, shared_xaxes=True, row_heights=[0.6, 0.4], vertical_spacing=0.05)
    for name, act, color in (("PID", PID(), "#009e73"), ("winner", acting(evorl_ext.load_policy(run)), "#d55e00")):
        target, temp, valve = episode(act)
        figure.add_scatter(y=temp, name=name, line={"color": color}, row=1, col=1)
        figure.add_scatter(y=valve, showlegend=False, line={"color": color}, row=2, col=1)
    figure.add_scatter(y=target, name="target", line={"color": "#444", "dash": "dot", "shape": "hv"}, row=1, col=1)
    figure.update_layout(template="plotly_white", width=800, height=400, margin={"l": 60, "r": 10, "t": 10, "b": 45})
    figure.update_layout(yaxis_title="temperature (°C)", yaxis2_title="valve", xaxis2_title="step")
    with tempfile.TemporaryDirectory() as scratch:
        figure.write_html(page := Path(scratch, "tank.html"), config={"displayModeBar": False})
        options = "--headless", "--no-sandbox", "--hide-scrollbars", "--window-size=820,420", f"--screenshot={_PICTURE}"
        subprocess.run(["chromium", *options, page.as_uri()], check=True, capture_output=True)


if __name__ == "__main__":
    main(sys.argv[1])
