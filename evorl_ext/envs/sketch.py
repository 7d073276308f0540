"""An environment's state as rods, which can be drawn with no display and no OpenGL.

A row is one end's x, y and z, the other end's, and a radius. z points up.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

_PLANE, _HEIGHT_FIELD, _CAPSULE, _CYLINDER, _BOX = 0, 1, 3, 5, 6  # MuJoCo's geom types
# The fields of gymnax's states, in the order of Gymnasium's `state`.
CLASSIC_FIELDS = {
    "Pendulum": ("theta",),
    "CartPole": ("x", "x_dot", "theta"),
    "Acrobot": ("joint_angle1", "joint_angle2"),
    "MountainCar": ("position",),
}


def classic_kind(name: str) -> str | None:
    return next((kind for kind in CLASSIC_FIELDS if name.startswith(kind)), None)


def classic(kind: str, state: Sequence[float]) -> np.ndarray:
    def chain(points: Sequence[Any], radius: float) -> list[list[float]]:
        return [[a[0], 0, a[1], b[0], 0, b[1], radius] for a, b in itertools.pairwise(points)]

    def up(angle: float) -> np.ndarray:
        return np.array([np.sin(angle), np.cos(angle)])

    origin = np.zeros(2)
    if kind == "Pendulum":
        rods = chain([up(angle) for angle in np.linspace(0, 2 * np.pi, 41)], 0.003) + chain(
            [origin, up(-state[0])], 0.08
        )
    elif kind == "Acrobot":
        elbow = up(np.pi - state[0])
        rods = chain([(-2, 1), (2, 1)], 0.01) + chain([origin, elbow, elbow + up(np.pi - state[0] - state[1])], 0.08)
    elif kind == "CartPole":
        cart = np.array([state[0], 0])
        rods = chain([(-2.4, 0), (2.4, 0)], 0.01) + chain([(state[0] - 0.15, 0), (state[0] + 0.15, 0)], 0.12)
        rods += chain([cart, cart + up(state[2])], 0.04)
    else:
        car = (state[0], 0.45 * np.sin(3 * state[0]) + 0.05)
        rods = chain([(x, 0.45 * np.sin(3 * x)) for x in np.linspace(-1.2, 0.6, 30)], 0.005) + chain([car, car], 0.05)
    return np.array(rods, float)


def geoms(model: Any, positions: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """A MuJoCo model's shapes, each as the capsule nearest to it. `rotations` are matrices."""
    rods = []
    for kind, size, centre, turn in zip(
        model.geom_type, model.geom_size, positions, np.reshape(rotations, (-1, 3, 3)), strict=True
    ):
        half, radius = np.zeros(3), size[0]
        if kind in (_CAPSULE, _CYLINDER):
            half = turn[:, 2] * size[1]
        elif kind == _BOX:
            radius = np.median(size)
            half = turn[:, np.argmax(size)] * (size.max() - radius)
        if kind not in (_PLANE, _HEIGHT_FIELD):
            rods.append([*(centre - half), *(centre + half), radius])
    return np.array(rods, float)


def posed(model: Any, qpos: np.ndarray) -> np.ndarray:
    """The shapes of a MuJoCo model whose joints are at `qpos`."""
    import mujoco

    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    return geoms(model, data.geom_xpos, data.geom_xmat)
