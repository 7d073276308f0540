"""Plays a policy on fresh episodes, with one compiled program however many policies it is given."""

import functools
import time
from collections.abc import Callable
from concurrent.futures import Future
from itertools import islice
from typing import Any

import jax
import numpy as np

from evorl_ext.backend.compiling import ByIdentity, quick_to_compile
from evorl_ext.config.environment import mask_of
from evorl_ext.config.run import RunConfig, blind_episodes
from evorl_ext.datasets.budget import free_memory
from evorl_ext.envs.base import Env
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.envs.physics import Physics
from evorl_ext.errors import InputError
from evorl_ext.networks.policy import Policy
from evorl_ext.population.devices import device_memory
from evorl_ext.runs.compiler import Compiler
from evorl_ext.storage.folder import plain
from evorl_ext.trees import take
from evorl_ext.workflows.baselines import Baselines, Returns, measure_baselines
from evorl_ext.workflows.episodes import Episodes, run_episodes
from evorl_ext.workflows.host_episodes import play
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.stepwise import moments, play_stepwise

_TIMED_ON_HOST = 8  # episodes
_TIMED_STEPS = 100


class Scorer:
    def __init__(
        self, env: Env | HostEnv | None, seed: int, episodes: int, compiler: Compiler, physics: Physics | None
    ) -> None:
        self._env, self._seed, self._episodes, self.compiler = env, seed, episodes, compiler
        self._physics = physics if physics and physics.suits(episodes, physics.env.max_steps) else None
        self._program: Future[Any] | None = None

    def prepare(self, submit: Callable[[jax.stages.Lowered], Future[Any]], policy: Policy) -> None:
        """Start compiling. `policy` needs only shapes."""
        env = self._env
        if self._physics:
            self._physics.compile()
        if not isinstance(env, Env) or self._program or self._physics:
            return
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), policy)
        self._program = submit(_test_episodes(ByIdentity(env), self._episodes).lower(shapes, *np.zeros(3, np.int32)))

    def check_memory(self) -> None:
        """Once it has compiled. The episodes are played side by side."""
        analysis = self._program.result().memory_analysis() if self._program else None
        if analysis and (needed := analysis.temp_size_in_bytes) > (
            free := device_memory(jax.local_devices()[0]) or free_memory()
        ):
            raise InputError(
                f"{self._episodes:,} test episodes need {needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB "
                "is free. Lower fitness.test_episodes."
            )

    def score(self, policy: Policy, stream: Stream = Stream.TEST) -> dict[str, Any]:
        """Each stream has episodes of its own."""
        played = self._play(policy, stream)
        returns = Returns.of(played.returns)
        steps = played.lengths.sum(dtype=np.int64)
        return plain(
            {"mean_return": returns.mean, "standard_error": returns.error, "episodes": returns.episodes, "steps": steps}
        )

    def seconds(self, policy: Policy) -> float:
        """What a score takes if the episodes run to their time limit."""
        env, start = self._env, time.perf_counter()
        if isinstance(env, HostEnv):
            for _ in range(2):  # the first time compiles
                start = time.perf_counter()
                played = play(env, policy, jax.random.key(0), min(self._episodes, _TIMED_ON_HOST))
            return (time.perf_counter() - start) * self._episodes * env.max_steps / max(int(played.lengths.sum()), 1)
        if self._physics:
            steps = moments(self._physics, take(policy, None), jax.random.key(0), self._episodes, _TIMED_STEPS)
            ends = [time.perf_counter() for _ in islice(steps, _TIMED_STEPS)]  # the first step compiles the policy
            return (ends[-1] - ends[0]) / max(len(ends) - 1, 1) * self._physics.env.max_steps
        if env is not None:
            self._play(policy, Stream.FITNESS, env.max_steps)
        return time.perf_counter() - start

    def _play(self, policy: Policy, stream: Stream, least_steps: int = 0) -> Episodes:
        if isinstance(self._env, HostEnv):
            return play(self._env, policy, stream.key(jax.random.key(self._seed)), self._episodes)
        if self._physics:
            return play_stepwise(self._physics, policy, stream.key(jax.random.key(self._seed)), self._episodes)
        if self._program is None:
            with self.compiler.compiling("the test episodes") as submit:
                self.prepare(submit, policy)
            self.check_memory()
        assert self._program is not None
        return jax.device_get(self._program.result()(policy, *np.array([self._seed, stream, least_steps], np.int32)))


@functools.lru_cache(maxsize=8)
def _test_episodes(env: ByIdentity[Env], count: int) -> Any:
    def episodes(policy: Policy, seed: jax.Array, stream: jax.Array, least_steps: jax.Array) -> Episodes:
        key = Stream.key(stream, jax.random.key(seed))  # type: ignore[arg-type]
        return run_episodes(env.value, policy, key, count, least_steps=least_steps)

    return jax.jit(episodes, compiler_options=quick_to_compile())


def baselines_of(config: RunConfig, env: Env | HostEnv, physics: Physics | None) -> Baselines:
    return measure_baselines(
        env,
        Stream.TEST.key(jax.random.key(config.seed)),
        blind_episodes(config.fitness.test_episodes),
        mask_of(env),
        physics,
    )
