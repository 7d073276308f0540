"""The tasks. Those set aside are run only to report. One that prompts a change joins the others."""

from dataclasses import dataclass, field
from typing import Any

PENDULUM, REACHER = {"env": "gymnax:Pendulum-v1"}, {"env": "gymnax:Reacher-misc"}
CAR = {"env": "gymnax:MountainCarContinuous-v0"}
REACTOR, SWING_UP = {"env": "python:suites.envs.Reactor"}, {"env": "python:suites.envs.SwingUp"}
CARTPOLE, ACROBOT, STEPPED_CAR = ({"env": f"gymnax:{name}"} for name in ("CartPole-v1", "Acrobot-v1", "MountainCar-v0"))
CATCH = {"env": "gymnax:Catch-bsuite"}
BLIND_CARTPOLE = CARTPOLE | {"env_options.hide_obs": [1, 3]}
BREAKOUT, FREEWAY = ({"env": f"gymnax:{name}-MinAtar"} for name in ("Breakout", "Freeway"))
HOPPER, CHEETAH = ({"env": f"brax:{name}", "env_options.backend": "spring"} for name in ("hopper", "halfcheetah"))


@dataclass(frozen=True)
class Task:
    env: dict[str, Any] = field(hash=False)
    data: str | None = None  # random, replay, expert or narrow
    episodes: int = 0  # of that data
    set_aside: bool = False
    updates: int = 16_000  # for a whole run, by any method
    test_episodes: int = 500


TASKS = {
    "reacher": Task(REACHER),
    "mountain-car": Task(CAR),
    "reactor": Task(REACTOR),
    "hopper": Task(HOPPER, updates=80_000, test_episodes=64),
    "pendulum-random": Task(PENDULUM, "random", 200),
    "pendulum-expert": Task(PENDULUM, "expert", 30),
    "mountain-car-replay": Task(CAR, "replay", 100),
    "reactor-narrow": Task(REACTOR, "narrow", 200),
    "swing-up-replay": Task(SWING_UP, "replay", 100),
    "reactor-random": Task(REACTOR, "random", 200),
    "acrobot": Task(ACROBOT),
    "discrete-mountain-car": Task(STEPPED_CAR),
    "cartpole-no-velocity": Task(BLIND_CARTPOLE),
    "cartpole-random": Task(CARTPOLE, "random", 2000),
    "acrobot-replay": Task(ACROBOT, "replay", 100),
    "cartpole-expert": Task(CARTPOLE, "expert", 30),
    "swing-up": Task(SWING_UP, set_aside=True),
    "halfcheetah": Task(CHEETAH, set_aside=True, updates=80_000, test_episodes=64),
    "reacher-expert": Task(REACHER, "expert", 100, set_aside=True),
    "reacher-replay": Task(REACHER, "replay", 300, set_aside=True),
    "four-rooms": Task({"env": "gymnax:FourRooms-misc"}, set_aside=True),
    "catch": Task(CATCH, set_aside=True),
    "freeway": Task(FREEWAY, set_aside=True, test_episodes=32),
    "catch-random": Task(CATCH, "random", 2000, set_aside=True),
}
