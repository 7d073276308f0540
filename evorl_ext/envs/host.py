"""The kind of simulator that steps in Python, between compiled calls. It imports no JAX."""

import contextlib
import functools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from evorl_ext.action_parts import nested
from evorl_ext.envs.goals import Goals, goal_part, row_by_row
from evorl_ext.envs.instances import GlobalRandom, Instances, restored
from evorl_ext.envs.simulator import Envs, EpisodeKeys, Outcome, Simulator, visible_entries
from evorl_ext.errors import InputError, SimulatorError
from evorl_ext.spaces import Box, ObsSpec, bounds, has_no_legal_option, nearest_member, parts_of

_WORTH_SHARING = 1e-4  # seconds of a step, from which it pays to have a worker on each core
_OPEN = ContextVar[contextlib.ExitStack | None]("open_simulators", default=None)


@contextlib.contextmanager
def closing_simulators() -> Iterator[None]:
    """Simulators and workers that are opened within it are closed after it, however it ends."""
    with contextlib.ExitStack() as stack:
        stack.callback(_OPEN.reset, _OPEN.set(stack))
        yield


def seeded_episodes(key: Any, count: int, at_once: int) -> EpisodeKeys:
    """For a simulator that draws its own random numbers from a seed."""
    import jax

    seeds, policy_keys = [], []
    for start in range(0, count, at_once):
        size = min(at_once, count - start)
        seed_key, policy_key = jax.random.split(jax.random.fold_in(key, start))
        seeds.append(jax.random.randint(seed_key, (size,), 0, 2**31 - 1))
        policy_keys.append(jax.random.split(policy_key, size))
    return EpisodeKeys(np.concatenate(seeds), jax.numpy.concatenate(policy_keys), None)


class WorkerOptions(NamedTuple):
    count: int | None = 0  # type: ignore[assignment]  # None is one for a quick simulator, else one for each core
    cores: int = 1
    timeout: float = 0.0
    note: Callable[[str], None] = print


class Randomization(NamedTuple):
    ranges: Mapping[str, tuple[float, float]]
    varied: Callable[[Mapping[str, float]], "HostEnv"]  # the simulator that has some values

    def drawn(self, random: np.random.Generator) -> "HostEnv":
        return self.varied({name: random.uniform(*ends) for name, ends in sorted(self.ranges.items())})


class HostEnv(Simulator):
    """An adapter for a simulator that is not written in JAX. One object describes it, and makes its instances.

    A subclass gives `actions` and `max_steps`, and writes `make`, `start` and `advance`.
    Time limits, resets, batching, seeding of the global generators and worker processes are added here.
    """

    is_compiled = False
    most_at_once = 32  # a MuJoCo model can take tens of megabytes

    name = "the simulator"
    worker_options = WorkerOptions()
    randomization: Randomization | None = None  # with one, each episode has an instance of its own
    _visible: np.ndarray | None = None  # the entries of an observation that are not hidden

    @abstractmethod
    def make(self) -> Any:
        """A new instance of the simulator. A run keeps one for each of its environments."""

    @abstractmethod
    def start(self, simulator: Any, seed: int | None) -> Any:
        """Begin an episode.

        Args:
            simulator: An instance from `make`.
            seed: Decides this episode and those after it. With None, the instance's own random numbers go on.

        Returns:
            The first observation: an array, or dicts and tuples of arrays.
        """

    @abstractmethod
    def advance(self, simulator: Any, action: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        """Take one step.

        Args:
            simulator: An instance from `make`.
            action: A member of `actions`.

        Returns:
            The observation, the reward, whether the episode terminated, whether it was cut short, and extras by name.
        """

    def close(self, simulator: Any) -> None:
        """Free what an instance holds.

        Args:
            simulator: An instance from `make`.
        """

    def sketch(self, simulator: Any) -> np.ndarray | None:
        """The state as rods for `render` (see `envs.sketch`). Without any, it draws the observations."""
        return None

    @functools.cached_property
    def whole_obs_spec(self) -> ObsSpec:
        """With the entries that are hidden."""
        with restored(), GlobalRandom(0):
            self._spare = [self.make()]
            return ObsSpec.of(self.start(self._spare[0], 0))

    @property
    def obs_spec(self) -> ObsSpec:
        return self.whole_obs_spec if self._visible is None else ObsSpec.vector(len(self._visible))

    @property
    def hindsight_goals(self) -> Goals | None:
        if (part := goal_part(self.obs_spec)) is None or not hasattr(self, "compute_reward"):
            return None
        return Goals.of(self.obs_spec, row_by_row(self.compute_reward, part))

    def hide(self, hidden: Sequence[int]) -> None:
        self._visible = visible_entries(self.whole_obs_spec.size, hidden)
        self.obs_dim, self.obs_keys = len(self._visible), None

    def new_instances(self, made: int = 0) -> Instances:
        """So many are `made` at once, which shows that this process can."""
        return Instances(self, made)

    def take_instance(self) -> Any:
        """The one that was made to look at, or a new one. What it draws as it is made, such as a maze, never varies."""
        if spare := vars(self).get("_spare"):
            return spare.pop()
        with restored(), GlobalRandom(0):
            return self.make()

    def flatten(self, obs: Any) -> np.ndarray:
        vector = self.whole_obs_spec.flatten(obs)
        if vector.ndim > 1:
            raise InputError(f"The observation has shape {np.shape(obs)}, and must have {self.whole_obs_spec}.")
        return vector.copy() if self._visible is None else vector[self._visible]  # the simulator may write over its own

    def native(self, action: np.ndarray) -> Any:
        """An action in the environment's units, as a member of its space."""
        action = nearest_member(self.actions, action.reshape(self.actions.shape))
        if parts := parts_of(self.actions):
            return nested(parts, action)
        if self.actions.kind == "discrete":
            return int(action)
        return action.astype(self.actions.dtype if isinstance(self.actions, Box) else int)

    @functools.cached_property
    def _mask_at(self) -> slice | None:
        return next((at for part, at in self.obs_spec.places().items() if part.name == self.mask_name), None)

    def is_stuck(self, obs: np.ndarray) -> bool:
        """Whether a flattened observation's mask allows no action."""
        return self._mask_at is not None and bool(has_no_legal_option(obs[self._mask_at], self.actions.counts))

    def legal_or(self, action: np.ndarray, obs: np.ndarray) -> np.ndarray:
        """Under a mask, each choice's first legal option. Otherwise `action`."""
        if self._mask_at is None:
            return action
        flags = np.split(obs[self._mask_at] > 0, np.cumsum(self.actions.counts)[:-1])
        return bounds(self.actions)[0] + np.array([each.argmax() for each in flags])

    def open_batch(self, first: np.ndarray, restarts: bool = False, name: str = "episodes") -> Envs:
        return _HostEnvs(self, first, restarts, name)

    def episode_keys(self, key: Any, count: int) -> EpisodeKeys:
        return seeded_episodes(key, count, self.most_at_once)

    @functools.cached_property
    def measured_step_seconds(self) -> float:  # type: ignore[override]
        return self.instances.time_step()

    @functools.cached_property
    def instances(self) -> Any:
        """`Instances`, or `Workers` that hold some each."""
        from evorl_ext.envs.workers import Workers  # a worker runs that module as its main one

        count, cores, timeout, note = self.worker_options
        instances: Any = self.new_instances()
        if count != 0:
            try:
                instances = Workers(self, count or 1, timeout)
            except SimulatorError as error:
                note(
                    f"Warning: a worker cannot make {self.name}, so it steps in this process, with no time-out. {error}"
                )
        if (stack := _OPEN.get()) is not None:
            stack.callback(instances.close)
            stack.callback(vars(self).pop, "instances", None)
        vars(self)["instances"] = instances  # a step is timed in the first worker
        if (
            count is None
            and cores > 1
            and isinstance(instances, Workers)
            and self.measured_step_seconds >= _WORTH_SHARING
        ):
            instances.add(self, cores - 1)
        return instances

    def __getstate__(self) -> dict[str, Any]:
        """What a worker needs."""
        at_home = "_spare", "_goals", "worker_options", "instances"
        return {name: value for name, value in vars(self).items() if name not in at_home}


class _HostEnvs(Envs):
    """An instance is made and reset only once its row runs, as most rows of a group may never do."""

    def __init__(self, env: HostEnv, seeds: np.ndarray, restarts: bool, name: str) -> None:
        self._env, self._seeds, self._restarts, self._name = env, seeds, restarts, name
        self.running, self._begun = np.ones(len(seeds), bool), np.zeros(len(seeds), bool)
        self._obs = np.zeros((len(seeds), env.obs_dim), np.float32)

    @property
    def obs(self) -> np.ndarray:  # type: ignore[override]
        if (new := np.flatnonzero(self.running & ~self._begun)).size:
            self._obs[new] = self._env.instances.reset(self._slots(new), self._seeds[new])[0]
            self._begun[new] = True
        return self._obs.copy()

    def step(self, keys: Any, actions: np.ndarray) -> Outcome:
        size, count = self._env.obs_dim, len(self.running)
        # A non-finite action ends its episode with a NaN reward. MuJoCo would log it, reset itself and play on.
        table = np.zeros((count, 2 * size + 3))
        table[:, -3], table[:, -1] = np.where(self.running, np.nan, 0), self.running
        rows = np.flatnonzero(self.running & np.isfinite(actions.reshape(count, -1)).all(axis=1))
        extras: dict[str, np.ndarray] = {}
        if len(rows):
            table[rows], numbers = self._env.instances.step(self._slots(rows), actions[rows], self._restarts)
            self._obs[rows] = table[rows, :size]
            for name in set().union(*numbers):
                extras[name] = np.zeros(count)
                extras[name][rows] = [each.get(name, 0.0) for each in numbers]
        outcome = Outcome(table[:, size:-3].astype("f"), table[:, -3], table[:, -2] > 0, table[:, -1] > 0, extras)
        if not self._restarts:
            self.running = self.running & ~outcome.done
        return outcome

    def sketch(self) -> np.ndarray | None:
        return self._env.instances.sketch((self._name, 0))

    def _slots(self, rows: np.ndarray) -> list[tuple[str, int]]:
        return [(self._name, row) for row in rows.tolist()]
