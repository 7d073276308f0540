"""Process plants, each with the controller that wrote its log."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import evorl_ext
from tasks.envs import Reactor, Step


class Dryer(evorl_ext.Env):
    """Dead time: the burner's heat reaches the moisture gauge five steps later."""

    actions = evorl_ext.Box(np.array([0.0]), np.array([100.0]))
    max_steps = 200

    def start(self, key: jax.Array) -> tuple[Any, jax.Array]:
        readings = jnp.array([12.0, 30.0]) + jax.random.normal(key, (2,))  # moisture out and in
        return (readings, jnp.full(5, 50.0)), readings

    def advance(self, key: jax.Array, state: Any, action: jax.Array) -> Step:
        ((out, wet), belt), noise = state, jax.random.normal(key, (2,))
        out += 0.3 * (12 + 0.8 * (wet - 30) - 0.15 * (belt[0] - 50) - out) + 0.03 * noise[0]
        readings = jnp.array([out, wet + 0.02 * (30 - wet) + 0.3 * noise[1]])
        return (readings, jnp.append(belt[1:], action)), readings, -((out - 12) ** 2), jnp.bool(False)  # type: ignore[return-value]


class Blender(evorl_ext.Env):
    """Several actions: a hot and a cold tap set a tank's level and its temperature, while the draw drifts."""

    actions = evorl_ext.Box(np.zeros(2), np.full(2, 10.0))
    max_steps = 200

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jnp.array([2.0, 45.0, 1.0]) + jnp.array([0.1, 2.0, 0.05]) * jax.random.normal(key, (3,))
        return state, state

    def advance(self, key: jax.Array, state: jax.Array, action: jax.Array) -> Step:
        (level, heat, draw), (hot, cold), noise = state, action, jax.random.normal(key, (3,))
        level = jnp.clip(level + 0.03 * (hot + cold - 7 * draw * jnp.sqrt(level)) + 0.003 * noise[0], 0.2, 5)
        heat += 0.03 * (hot * (80 - heat) + cold * (15 - heat)) / level + 0.05 * noise[1]
        state = jnp.array([level, heat, draw + 0.03 * (1 - draw) + 0.02 * noise[2]])
        return state, state, -10 * jnp.abs(level - 2) - 0.5 * jnp.abs(heat - 45), jnp.bool(False)


class Furnace(evorl_ext.Env):
    """Radiation makes it non-linear, and past the fuel that its log shows, the flame starves."""

    actions = evorl_ext.Box(np.array([0.0]), np.array([100.0]))
    max_steps = 200

    def start(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jnp.array([900.0, 5.0]) + jnp.array([8.0, 0.4]) * jax.random.normal(key, (2,))  # kelvin, and load
        return state, state

    def advance(self, key: jax.Array, state: jax.Array, action: jax.Array) -> Step:
        (kelvin, load), noise = state, jax.random.normal(key, (2,))
        fire = action[0] - 3 * jnp.maximum(action[0] - 62, 0)
        kelvin += 0.6 * (fire - 30 * (kelvin / 900) ** 4 - 4 * load) + 0.3 * noise[0]
        state = jnp.array([kelvin, load + 0.03 * (5 - load) + 0.1 * noise[1]])
        return state, state, -jnp.abs(kelvin - 900), jnp.bool(False)


@dataclass(frozen=True)
class Plant:
    env: type
    readings: tuple[str, ...]
    valves: tuple[str, ...]
    control: Any  # of the readings, and of noise in [-1, 1] for each valve

    def played(self, seed: int, episodes: int, steps: int) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The controller's readings, actions and rewards, as (episode, step)."""
        env = self.env()

        def step(carry: Any, key: jax.Array) -> tuple[Any, Any]:
            (state, obs), (own, key) = carry, jax.random.split(key)
            action = jnp.atleast_1d(self.control(obs, jax.random.uniform(own, (len(self.valves),), minval=-1)))
            state, after, reward, _ = env.advance(key, state, action)
            return (state, after), (obs, action, reward)

        def episode(keys: jax.Array) -> Any:
            return jax.lax.scan(step, env.start(keys[0]), keys[1:])[1]

        return jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(seed), (episodes, steps + 1)))

    def write_log(self, path: Path, seed: int, rows: int = 20_000) -> None:
        """Two runs a day apart, newest first and with some failed readings."""
        obs, action, _ = (np.concatenate(np.asarray(own)) for own in self.played(seed, 2, rows // 2))
        minutes = np.arange(rows) + 1440 * (np.arange(rows) >= rows // 2)
        table = pd.DataFrame(
            np.column_stack([obs, action]).astype(float).round(3), columns=[*self.readings, *self.valves]
        )
        table = table.astype({self.readings[-1]: object})
        table.loc[777::2500, self.readings[-1]] = "Bad"
        table.insert(0, "Timestamp", np.datetime64("2026-03-01T00:00") + minutes)
        table[::-1].to_csv(path, index=False)


PLANTS = {
    "reactor": Plant(
        Reactor,
        ("temp_K", "feed (kg/s)", "pressure_Pa"),
        ("valve_pct",),
        lambda obs, noise: jnp.round(jnp.clip(50 + 0.2 * (obs[0] - 350) + 14 * noise, 34, 66)),
    ),
    "dead-time": Plant(
        Dryer,
        ("moisture out (%)", "moisture in (%)"),
        ("burner (%)",),
        lambda obs, noise: 50 + 1.5 * (obs[0] - 12) + 15 * noise,
    ),
    "two-taps": Plant(
        Blender,
        ("level [m]", "temp_degC", "draw"),
        ("hot [l/s]", "cold [l/s]"),
        lambda obs, noise: jnp.clip(jnp.array([4.6, 5.3]) + (2 - obs[0]) + 1.5 * noise, 0, 10),
    ),
    "quiet": Plant(
        Furnace,
        ("temp_K", "load (t/h)"),
        ("fuel_pct",),
        lambda obs, noise: 50 + 0.3 * (900 - obs[0]) + 0.05 * noise,
    ),
}
