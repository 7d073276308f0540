"""Plays one episode of a saved policy, for `animation` to draw."""

import os
from pathlib import Path
from typing import NamedTuple

import jax

from evorl_ext.errors import InputError, argument
from evorl_ext.reporter import Reporter, signs_of_life
from evorl_ext.reports.animation import Moment, gif
from evorl_ext.runs.saved_policy import policy_in_env
from evorl_ext.storage.files import free_path, write_new
from evorl_ext.storage.folder import RunFolder
from evorl_ext.trees import repeat
from evorl_ext.workflows.collector import play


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
    with signs_of_life(reporter, "playing the episode"):
        _, steps, envs = next(play(env, repeat(policy, 1), env.episode_keys(jax.random.key(seed), 1)))
        moments = [
            Moment(envs.sketch(), step.outcome.next_obs[0, 0], step.action[0, 0], step.outcome.reward.item())
            for step in steps
        ]
    write_new(path, gif(moments, str(config.env)))
    return Rendered(path, member, len(moments), sum(moment.reward for moment in moments))
