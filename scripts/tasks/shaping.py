"""Tasks that pay only for success: 100, which ends the episode. Their `info` holds what a person would shape with.

shaping.yaml has the terms. They are in the units that an engineer would think in, and one in each task misleads.
"""

from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import evorl_ext

Info = dict[str, Any]


class _Task(evorl_ext.Env):
    """Its state is its observation."""

    def __init__(self, actions: int, steps: int, low: list[float], high: list[float]) -> None:
        """First states lie between `low` and `high`."""
        self.actions, self.max_steps = evorl_ext.Box(-np.ones(actions), np.ones(actions)), steps
        self._low, self._high = np.array(low, np.float32), np.array(high, np.float32)

    @abstractmethod
    def move(self, state: jax.Array, action: jax.Array) -> tuple[Any, Any, Info]:
        """The next state, whether that is a success, and the info. A `crash` there ends the episode too."""

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jax.random.uniform(key, self._low.shape, jnp.float32, self._low, self._high)
        return state, state

    def advance(self, key: jax.Array, simulator: jax.Array, action: jax.Array) -> tuple[Any, ...]:
        parts, success, info = self.move(simulator, action)
        state = jnp.hstack(parts)
        return state, state, 100.0 * success, success | info.get("crash", False), info | {"success": success}


def _length(vector: Any) -> jax.Array:
    return jnp.linalg.norm(jnp.asarray(vector))


class SwingUp(_Task):
    """A pendulum with a weak motor must come to rest upright."""

    def __init__(self) -> None:
        super().__init__(1, 150, [-1, -0.1, -0.5], [-1, 0.1, 0.5])

    def move(self, state: jax.Array, action: jax.Array) -> tuple[Any, Any, Info]:
        angle = jnp.arctan2(state[1], state[0])
        spin = jnp.clip(state[2] + 0.05 * (15 * jnp.sin(angle) + 6 * action[0]), -8, 8)
        angle += 0.05 * spin
        success = (jnp.cos(angle) > 0.998) & (abs(spin) < 0.2)
        info = {
            "height_m": 0.5 * (jnp.cos(angle) - 1),
            "spin_deg_s": jnp.degrees(abs(spin)),
            "torque_nm": 2 * action[0],
        }
        return (jnp.cos(angle), jnp.sin(angle), spin), success, info


class Hill(_Task):
    """A car must back up one slope to climb the other, and arrive slowly."""

    def __init__(self) -> None:
        super().__init__(1, 200, [-0.6, 0], [-0.4, 0])

    def move(self, state: jax.Array, action: jax.Array) -> tuple[Any, Any, Info]:
        speed = jnp.clip(state[1] + 0.0015 * action[0] - 0.0025 * jnp.cos(3 * state[0]), -0.07, 0.07)
        place = jnp.clip(state[0] + speed, -1.2, 0.9)
        speed = jnp.where(place == state[0], 0, speed)
        lacking = 0.0025 / 3 * (1 - jnp.sin(3 * place)) - speed**2 / 2  # the energy that it needs to rest at the top
        info = {"lacking_kj": 1000 * abs(lacking), "braking": 100 * jnp.maximum(-speed, 0), "fuel_ml": action[0] ** 2}
        return (place, speed), (abs(place - 0.52) < 0.05) & (abs(speed) < 0.01), info


class Detour(_Task):
    """A robot must leave a dead end, and go round a wall to a goal just behind it."""

    def __init__(self) -> None:
        super().__init__(2, 100, [-0.4, -0.8], [-0.2, -0.4])

    def move(self, state: jax.Array, action: jax.Array) -> tuple[Any, Any, Info]:
        gap, goal = jnp.array([0, 0.7]), jnp.array([0.3, -0.6])
        wanted = jnp.clip(state + 0.06 * action, -1, 1)
        bumps = (state[0] * wanted[0] <= 0) & (jnp.minimum(state[1], wanted[1]) < 0.5)
        place = jnp.where(bumps, state, wanted)

        def route(place: jax.Array) -> jax.Array:
            return jnp.where(place[0] < 0, _length(place - gap) + _length(gap - goal), _length(place - goal))

        info = {"progress_m": route(state) - route(place), "straight_cm": 100 * _length(place - goal), "bump": bumps}
        return (place,), _length(place - goal) < 0.06, info


class Lander(_Task):
    """A rocket must touch down gently on a pad."""

    def __init__(self) -> None:
        super().__init__(2, 150, [-4, 8, -1, -1], [4, 10, 1, 0])

    def move(self, state: jax.Array, action: jax.Array) -> tuple[Any, Any, Info]:
        speed = state[2:] + 0.1 * (jnp.array([2.0, 3.0]) * action - jnp.array([0, 1.0]))
        place = state[:2] + 0.1 * speed
        success = (place[1] <= 0) & (abs(place[0]) < 0.4) & (_length(speed) < 0.7)
        crash = ((place[1] <= 0) & ~success) | (_length(place) > 20)
        wanted = -jnp.array([0.6 * place[0], 0.3 + 0.3 * place[1]])  # the speed on a good glide path
        info = {"off_path_m_s": _length(speed - wanted), "altitude_ft": 3.28 * place[1], "crash": crash}
        return (place, speed), success, info | {"fuel_g": 5 * _length(action)}


class Push(_Task):
    """A hand must get behind a puck, and push it to the middle of a table."""

    def __init__(self) -> None:
        super().__init__(2, 100, [-0.2, -0.2, 0.4, -0.3], [0.2, 0.2, 0.6, 0.3])

    def move(self, state: jax.Array, action: jax.Array) -> tuple[Any, Any, Info]:
        hand = jnp.clip(state[:2] + 0.05 * action, -1, 1)
        apart = state[2:] - hand
        puck = jnp.clip(hand + apart * jnp.maximum(0.15 / (_length(apart) + 1e-6), 1), -1, 1)
        behind = puck * (1 + 0.15 / (_length(puck) + 1e-6))
        info = {"progress_m": _length(state[2:]) - _length(puck), "to_behind_cm": 100 * _length(hand - behind)}
        return (hand, puck), _length(puck) < 0.08, info | {"hand_to_goal_mm": 1000 * _length(hand)}


class Crane(_Task):
    """A trolley must bring its hanging load to rest over a mark."""

    def __init__(self) -> None:
        super().__init__(1, 150, [-6, 0, -0.1, 0], [-4, 0, 0.1, 0])

    def move(self, state: jax.Array, action: jax.Array) -> tuple[Any, Any, Info]:
        speed = 0.98 * state[1] + 0.1 * action[0]
        swing = state[3] - 0.1 * (9.8 * jnp.sin(state[2]) + action[0] * jnp.cos(state[2])) / 3
        place, angle = jnp.clip(state[0] + 0.1 * speed, -10, 10), state[2] + 0.1 * swing
        success = (abs(place) < 0.15) & (abs(speed) < 0.1) & (jnp.hypot(angle, swing / 1.8) < 0.04)
        info = {"distance_m": abs(place), "sway_deg": jnp.degrees(abs(angle)), "speed_cm_s": 100 * abs(speed)}
        return (place, speed, angle, swing), success, info | {"power_kw": action[0] ** 2}


class Errand(_Task):
    """A robot must fetch a key from a far corner before the door beside it will open."""

    def __init__(self) -> None:
        super().__init__(2, 100, [0.4, 0.4, 0], [0.7, 0.7, 0])

    def move(self, state: jax.Array, action: jax.Array) -> tuple[Any, Any, Info]:
        key, door = jnp.array([-0.7, -0.6]), jnp.array([0.8, 0.3])
        place, aim = jnp.clip(state[:2] + 0.07 * action, -1, 1), jnp.where(state[2] > 0, door, key)
        has_key = (state[2] > 0) | (_length(place - key) < 0.1)
        info = {"progress_m": _length(state[:2] - aim) - _length(place - aim), "took_key": has_key & (state[2] == 0)}
        success = has_key & (_length(place - door) < 0.1)
        return (
            (place, has_key),
            success,
            info | {"to_door_cm": 100 * _length(place - door), "effort_j": action @ action},
        )


class Kiln(_Task):
    """A kiln with a slow heater must hold a charge at 800 degrees for 20 steps in a row. It cracks at 850."""

    def __init__(self) -> None:
        super().__init__(1, 150, [0.02, 0, 0], [0.2, 0, 0])

    def move(self, state: jax.Array, action: jax.Array) -> tuple[Any, Any, Info]:
        heat = state[1] + ((action[0] + 1) / 2 - state[1]) / 5
        temp = state[0] + (1.2 * heat - state[0]) / 25  # in thousands of degrees
        held = jnp.where(abs(temp - 0.8) < 0.02, state[2] + 1 / 20, 0)
        info = {"closer_k": 1000 * (abs(state[0] - 0.8) - abs(temp - 0.8)), "in_band": held > 0, "crash": temp > 0.85}
        return (temp, heat, held), held > 0.99, info | {"power_kw": 250 * (action[0] + 1)}
