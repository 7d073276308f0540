"""Plays a policy on fresh episodes, with one compiled program however many policies it is given."""

import time
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from evorl_ext.backend.compiling import Stage
from evorl_ext.datasets.budget import free_memory
from evorl_ext.envs.simulator import Simulator
from evorl_ext.envs.with_terms import limits_of
from evorl_ext.errors import InputError
from evorl_ext.networks.policy import Policy
from evorl_ext.population.devices import device_memory
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.limits import verdicts
from evorl_ext.storage.folder import plain
from evorl_ext.trees import repeat, take
from evorl_ext.workflows.baselines import Returns
from evorl_ext.workflows.collector import play
from evorl_ext.workflows.episodes import Played, score_compiled, score_on_host
from evorl_ext.workflows.keys import Stream

_TIMED_STEPS = 50


class Scorer:
    def __init__(self, simulator: Simulator, seed: int, episodes: int, compiler: Compiler) -> None:
        self._simulator, self._seed, self._episodes, self._compiler = simulator, seed, episodes, compiler
        self._on_host = simulator.suits_the_host(episodes, simulator.max_steps)

    def stages(self, policies: list[Policy]) -> list[Stage]:
        """What to compile ahead, for policies of those shapes."""
        return [] if self._on_host else [self._stage(policy, Stream.TEST) for policy in policies]

    def check_memory(self, stages: list[Stage]) -> None:
        """Once those have compiled. The episodes are played side by side."""
        needed = max(map(self._compiler.working_bytes, stages), default=0)
        if needed > (free := device_memory(jax.local_devices()[0]) or free_memory()):
            raise InputError(
                f"{self._episodes:,} test episodes need {needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB "
                "is free. Lower fitness.test_episodes."
            )

    def score(
        self, policy: Policy, stream: Stream = Stream.TEST, round: int = 0, episodes: int | None = None
    ) -> dict[str, Any]:
        return described(self.play(policy, stream, round, episodes), limits_of(self._simulator))

    def play(self, policy: Policy, stream: Stream = Stream.TEST, round: int = 0, episodes: int | None = None) -> Played:
        """Each stream and round has episodes of its own. By default they are as many as a test's."""
        if self._on_host or episodes not in (None, self._episodes):
            key = stream.key(jax.random.key(self._seed), round)
            return take(score_on_host(self._simulator, repeat(policy, 1), key, episodes or self._episodes), 0)
        return self._play(self._stage(policy, stream, round))

    def seconds(self, policy: Policy) -> float:
        """What a score takes if the episodes run to their time limit."""
        simulator, start = self._simulator, time.perf_counter()
        if not self._on_host:
            self._play(self._stage(policy, Stream.FITNESS, least_steps=simulator.max_steps))
            return time.perf_counter() - start
        at_once = min(self._episodes, simulator.most_at_once)
        wave = next(
            play(simulator, repeat(policy, 1), simulator.episode_keys(jax.random.key(0), at_once), _TIMED_STEPS)
        )
        ends = [time.perf_counter() for _ in wave.moments]  # the first step compiles the policy
        return (ends[-1] - ends[0]) / (len(ends) - 1) * simulator.max_steps * self._episodes / at_once

    def _stage(self, policy: Policy, stream: Stream, round: int = 0, least_steps: int = 0) -> Stage:
        leaves, structure = jax.tree.flatten(policy)
        name = "test episodes", structure, *(leaf.shape for leaf in leaves)
        given = policy, *np.array([self._seed, stream, round, least_steps], np.int32)
        return Stage(name, _test_episodes, (self._simulator, self._episodes), given, quick=True)

    def _play(self, stage: Stage) -> Played:
        if not self._compiler.has(stage):
            with self._compiler.compiling("the test episodes"):
                self._compiler.prepare(stage)
            self.check_memory([stage])
        return jax.device_get(self._compiler.run(stage))


def described(played: Played, limits: Mapping[str, float]) -> dict[str, Any]:
    returns, steps = Returns.of(played.returns), played.lengths.sum(dtype=np.int64)
    score = {"mean_return": returns.mean, "standard_error": returns.error, "episodes": returns.episodes, "steps": steps}
    if played.success_rate is not None:
        score["success_rate"] = played.success_rate
    return plain(score | {"limits": verdicts(played.costs, limits)} if limits else score)


def _test_episodes(
    simulator: Simulator, count: int, policy: Policy, seed: jax.Array, stream: Any, round: jax.Array, least_steps: Any
) -> Played:
    key = Stream.key(stream, jax.random.key(seed), round)
    return score_compiled(simulator, policy, key, count, least_steps=least_steps)
