"""The live instances of a `HostEnv` in one process. It imports no JAX, so that a worker starts quickly."""

import random
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random import mtrand

from evorl_ext.errors import InputError, SimulatorError
from evorl_ext.spaces import bounds

Slot = tuple[str, int]  # a batch's name, and a row of it
_FRAMES = 3  # of the simulator's own traceback
_OWN_STREAM = 1  # parameters must not be drawn from the numbers that the simulator draws its first state from
_TIMED_STEPS, _TIMED_SECONDS = 20, 0.5


class GlobalRandom:
    """One instance's share of numpy's and Python's global generators, which are its own inside `with`.

    So its episodes do not depend on which other instances step in the same process. Use it within `restored`.
    """

    def __init__(self, seed: int) -> None:
        self._numpy, self._python_seed = np.random.MT19937(seed), seed

    def __enter__(self) -> None:
        mtrand.set_bit_generator(self._numpy)
        random.seed(self._python_seed)  # four times as quick as keeping its whole state

    def __exit__(self, *_: object) -> None:
        self._python_seed = random.getrandbits(64)


@contextmanager
def restored() -> Iterator[None]:
    """The program gets its own global generators back."""
    of_numpy, of_python = mtrand.get_bit_generator(), random.getstate()
    try:
        yield
    finally:
        mtrand.set_bit_generator(of_numpy)
        random.setstate(of_python)


Stepped = tuple[np.ndarray, float, bool, bool, dict[str, float]]


def first_obs(env: Any, obs: Any) -> np.ndarray:
    """As a vector, if an episode can begin with it."""
    vector = env.flatten(obs)
    if env.is_stuck(vector):
        raise InputError(f"Its mask '{env.mask_name}' allows no action at the start of an episode.")
    return _finite(env, "an observation", vector)


def checked_step(env: Any, time: int, result: tuple[Any, ...]) -> Stepped:
    """What `advance` gave at that `time` of an episode, with a vector for its observation, and the time limit kept."""
    obs, reward, terminated, truncated, info = result
    obs = _finite(env, "an observation", env.flatten(obs))
    reward = _finite(env, "a reward", np.asarray(reward, float).item())
    truncated = truncated or time >= env.max_steps
    # The final observation before a time limit needs no legal action.
    terminated = bool(terminated or (not truncated and env.is_stuck(obs)))
    return obs, reward, terminated, bool(truncated) and not terminated, numbers_in(info)


def _finite(env: Any, what: str, value: Any) -> Any:
    if env.is_trained_in and not np.isfinite(value).all():  # in scoring alone, that member ranks last
        raise InputError(f"It gave {what} that is NaN or infinite.")
    return value


def fault(env: Any, error: Exception, where: str) -> SimulatorError:
    said = str(error)
    if not isinstance(error, InputError):
        frames = traceback.format_tb(error.__traceback__, -_FRAMES)
        said = f"\n{''.join(frames)}{type(error).__name__}: {error}\n"
    return SimulatorError(f"{env.name} failed at {where}. {said}")


class _Instance:
    """One environment, whose observations are vectors, and whose faults name their step."""

    def __init__(self, env: Any) -> None:
        self._env, self.simulator, self._time = env, env.take_instance(), 0
        self._random, self._maker = GlobalRandom(0), env  # whose instance it now has

    def reset(self, seed: int | None) -> np.ndarray:
        self._time = 0
        if seed is not None:
            self._random, self._draws = GlobalRandom(seed), np.random.default_rng([seed, _OWN_STREAM])
        try:
            if self._env.randomization is not None:
                seed = self._make_anew(seed)
            with self._random:
                return first_obs(self._env, self._maker.start(self.simulator, seed))
        except Exception as error:
            raise fault(self._env, error, "its reset") from error

    def step(self, action: np.ndarray) -> Stepped:
        env, self._time = self._env, self._time + 1
        try:
            with self._random:
                return checked_step(env, self._time, self._maker.advance(self.simulator, env.native(action)))
        except Exception as error:
            raise fault(env, error, f"step {self._time:,} of an episode") from error

    def _make_anew(self, seed: int | None) -> int:
        """With parameters that are drawn. It returns the episode's seed, which a new instance always needs."""
        self._maker.close(self.simulator)
        self._maker = self._env.randomization.drawn(self._draws)
        with GlobalRandom(0):
            self.simulator = self._maker.make()
        return int(self._draws.integers(2**31 - 1)) if seed is None else seed


def numbers_in(info: Any) -> dict[str, float]:
    if not isinstance(info, Mapping):
        return {}
    numbers = {}
    for name, value in info.items():
        if isinstance(value, int | float | np.number | np.bool_):
            numbers[name] = float(value)
        elif isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "fiub":
            numbers[name] = float(value.item())
    return numbers


class Instances:
    """Each is made when its slot is first reset. `reset` and `step` give a row and some extras for each slot."""

    timed_together = 1  # environments

    def __init__(self, env: Any, made: int = 0) -> None:
        self._env, self._made = env, {("episodes", row): _Instance(env) for row in range(made)}

    @restored()
    def reset(self, slots: list[Slot], seeds: np.ndarray) -> tuple[np.ndarray, list[dict[str, float]]]:
        """A row is the first observation."""
        self._made |= {slot: _Instance(self._env) for slot in slots if slot not in self._made}
        rows = [self._made[slot].reset(int(seed)) for slot, seed in zip(slots, seeds, strict=True)]
        return np.stack(rows), [{}] * len(slots)

    @restored()
    def step(self, slots: list[Slot], actions: np.ndarray, restarts: bool) -> tuple[np.ndarray, list[dict[str, float]]]:
        """A row is what to act on next, the true next observation, the reward, and the two flags."""
        size, extras = self._env.obs_dim, []
        rows = np.empty((len(slots), 2 * size + 3))
        for row, slot, action in zip(rows, slots, actions, strict=True):
            next_obs, reward, terminated, truncated, numbers = self._made[slot].step(np.array(action))
            row[size:-3], row[-3:] = next_obs, (reward, terminated, truncated)
            row[:size] = self._made[slot].reset(None) if restarts and (terminated or truncated) else next_obs
            extras.append(numbers)
        return rows, extras

    def sketch(self, slot: Slot) -> np.ndarray | None:
        return self._env.sketch(self._made[slot].simulator)

    def time_step(self) -> float:
        """A step's seconds, to the nearest power of two, so that a plan seldom changes with a machine's load."""
        middle, slots = (
            np.mean(bounds(self._env.actions), axis=0),
            [("episodes", row) for row in range(self.timed_together)],
        )
        action = np.floor(middle) if self._env.actions.counts else middle
        rows, times = self.reset(slots, np.arange(len(slots)))[0], list[float]()
        while len(times) < _TIMED_STEPS and sum(times) < _TIMED_SECONDS:
            start = time.perf_counter()
            rows = self.step(slots, np.stack([self._env.legal_or(action, row) for row in rows]), True)[0]
            times.append(time.perf_counter() - start)
        return float(2 ** np.round(np.log2(np.median(times) / len(slots))))

    def close(self) -> None:
        for instance in self._made.values():
            self._env.close(instance.simulator)
