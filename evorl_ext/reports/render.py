"""Plays one episode of a saved policy, for `animation` to draw."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from evorl_ext.envs.base import Env
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.errors import InputError, argument
from evorl_ext.networks.policy import Policy
from evorl_ext.reporter import Reporter
from evorl_ext.reports.animation import Moment, gif
from evorl_ext.runs.compiler import signs_of_life
from evorl_ext.runs.evaluate import policy_in_env
from evorl_ext.storage.files import free_path, write_new
from evorl_ext.storage.folder import RunFolder
from evorl_ext.workflows.host_episodes import play


class Rendered(NamedTuple):
    path: Path
    member: int
    steps: int
    total: float


def render_run(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    member: int | None,
    seed: int,
    env_name: str | None,
    reporter: Reporter,
) -> Rendered:
    folder, path = RunFolder.open(run), free_path(out)
    if path.suffix.lower() != ".gif":
        raise InputError(f"{argument('out')} {path}: the picture is a GIF, so its name must end in .gif.")
    policy, member, config, env = policy_in_env(folder, member, env_name, reporter)
    key = jax.random.key(seed)
    with signs_of_life(reporter, "playing the episode"):
        moments = _on_host(env, policy, key) if isinstance(env, HostEnv) else _compiled(env, policy, key)
    write_new(path, gif(moments, str(config.env)))
    return Rendered(path, member, len(moments), sum(moment.reward for moment in moments))


def _compiled(env: Env, policy: Policy, key: jax.Array) -> list[Moment]:
    @jax.jit
    def step(state: Any, carry: Any) -> Any:
        action, carry = policy(state.obs, carry)
        return *env.step(jax.random.fold_in(step_key, state.time), state, action), action, carry

    reset_key, policy_key, step_key = jax.random.split(key, 3)
    state, carry, moments = jax.jit(env.reset)(reset_key), policy.reset(policy_key), []
    while True:
        state, outcome, action, carry = step(state, carry)
        moments.append(
            Moment(env.sketch(state.simulator), np.array(state.obs), np.array(action), float(outcome.reward))
        )
        if outcome.done:
            return moments


def _on_host(env: HostEnv, policy: Policy, key: jax.Array) -> list[Moment]:
    moments: list[Moment] = []
    env.use_workers(0, 1, 0, print)  # the simulator is drawn from

    def record(_: Any, obs: np.ndarray, action: np.ndarray, reward: float, after: np.ndarray, __: bool) -> None:
        moments.append(Moment(env.sketch(env.bench.singles[0].inner), after, action, reward))

    play(env, policy, key, 1, record)
    return moments
