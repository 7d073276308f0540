"""Plays a saved policy: to score it on fresh episodes, or to record a Minari dataset."""

import json
import math
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

from evorl_ext.build.simulator import build_simulator, controller_of, fitted, plain_simulator
from evorl_ext.config.layers import Overrides, as_layers
from evorl_ext.config.resolve import resolve
from evorl_ext.config.run import MOST_COMPARED, RunConfig
from evorl_ext.config.sections import Span
from evorl_ext.datasets.formats import minari
from evorl_ext.datasets.minari_writer import check_target, is_id, write_minari
from evorl_ext.envs.simulator import Simulator
from evorl_ext.errors import ON_COMMAND_LINE, InputError, refuse_url
from evorl_ext.networks.policy import Policy
from evorl_ext.reporter import Reporter, signs_of_life
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.scorer import Scorer, described
from evorl_ext.runs.summary import difference, normalized
from evorl_ext.search.limits import excess
from evorl_ext.spaces import Box
from evorl_ext.storage.folder import RunFolder, plain
from evorl_ext.storage.policies import load_member
from evorl_ext.workflows.baselines import mask_of
from evorl_ext.workflows.episodes import Played
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.recording import check_room, record_episodes

_FOR_EVALUATING = ("env_options", "objective", "limits", "compare_with")
_ACROSS = 5  # values in each parameter's range


def policy_in_env(
    folder: RunFolder, member: int | None, env_name: str | None, reporter: Reporter, overrides: Overrides = ()
) -> tuple[Policy, int, RunConfig, Simulator]:
    """A member's policy and index, with the run's environment or the one named, which it must fit."""
    policy, member = load_member(folder, member, reporter.note)
    config = resolve(folder.config())[0].in_env(env_name)
    if overrides:
        config = _changed(config, overrides)
    if (env := build_simulator(config)) is None:
        hint = " Name one with --env." if ON_COMMAND_LINE.get() else " Play its policy in one with run_episodes."
        raise InputError(f"The run in {folder.path} has no environment (env: null).{hint}")
    return fitted(policy, env, str(config.env)), member, config, env


def _changed(config: RunConfig, overrides: Overrides) -> RunConfig:
    """In how a policy is judged. Weights are for training, and a limit that is taken away would leave one behind."""
    keys = [key for layer in as_layers(overrides) for key in layer]
    if strays := [key for key in keys if key.partition(".")[0] not in _FOR_EVALUATING]:
        raise InputError(f"{strays[0]} cannot change how a saved policy is scored. {', '.join(_FOR_EVALUATING)} can.")
    return resolve(config.resolved() | {"reward": None}, overrides)[0]


def evaluate_run(
    path: str | os.PathLike[str],
    member: int | None,
    episodes: int | None,
    seed: int | None,
    reporter: Reporter,
    env_name: str | None = None,
    overrides: Overrides = (),
) -> dict[str, Any]:
    """With the run's own seed and count, these are the episodes behind its `test_return`."""
    policy, member, config, env = policy_in_env(RunFolder.open(path), member, env_name, reporter, overrides)
    seed, count = config.seed if seed is None else seed, episodes or config.fitness.test_episodes
    played = Scorer(env, seed, count, Compiler(reporter)).play(policy)
    result: dict[str, Any] = {"member": member, "env": config.env, "backend": env.backend, "seed": seed}
    result |= _judged(config, env, played, seed) | normalized(config, plain(played.returns.mean(dtype=np.float64)))
    rows = []
    for name, span in config.env_options.randomize.items():
        for value in np.unique(np.linspace(span.low, span.high, _ACROSS)).tolist():
            reporter.note(f"Playing with {name} at {value:g} ...")
            simulator = build_simulator(_pinned(config, name, value))
            assert simulator is not None
            played = Scorer(simulator, seed, count, Compiler(Reporter())).play(policy)
            rows.append({"parameter": name, "value": value} | _judged(config, simulator, played, seed))
    if rows:
        result |= {"randomized": rows, "worst": min(rows, key=_worst_first)}
    return result


def score_winner(folder: RunFolder, episodes: int, seed: int) -> dict[str, Any]:
    """Its return, and its costs, in the run's own environment."""
    policy, _, config, env = policy_in_env(folder, None, None, Reporter())
    return described(Scorer(env, seed, episodes, Compiler(Reporter())).play(policy), config.at_most)


def _judged(config: RunConfig, env: Simulator, played: Played, seed: int) -> dict[str, Any]:
    result, count = described(played, config.at_most), len(played.returns)
    if (controller := controller_of(config, env)) is not None:
        theirs = controller.score(Stream.TEST.key(jax.random.key(seed)), count, min(count, MOST_COMPARED))
        result["controller"] = described(theirs, config.at_most)
        result["comparison"] = {"name": config.compare_with} | difference(played.returns, theirs.returns)
    return result


def _pinned(config: RunConfig, name: str, value: float) -> RunConfig:
    """The other parameters are still drawn."""
    randomize = config.env_options.randomize | {name: Span(low=value, high=value)}
    return config.model_copy(update={"env_options": config.env_options.model_copy(update={"randomize": randomize})})


def _worst_first(row: dict[str, Any]) -> tuple[float, float]:
    """Exceeding a limit is worse than any score."""
    if row["mean_return"] is None:
        return -math.inf, -math.inf
    limits = row.get("limits", {}).values()
    return -sum(max(excess(limit["value"], limit["at_most"], np), 0) for limit in limits), row["mean_return"]


def target(out: Path | None, dataset_id: str | None) -> tuple[Path, str | None]:
    """The dataset's folder, and its id."""
    refuse_url(out, "--out")
    if dataset_id is not None and not is_id(dataset_id):
        raise InputError(
            f"--id: '{dataset_id}' is not a Minari id. Write it as namespace/name-v0, in letters, digits, _ and -."
        )
    if out is None and dataset_id is None:
        raise InputError("Say where the dataset goes: --out DIR, or --id namespace/name-v0 for Minari's own folder.")
    folder = out or minari.root() / str(dataset_id)
    if folder.resolve().is_relative_to(root := minari.root().resolve()):
        place = folder.resolve().relative_to(root).as_posix()
        if not is_id(place) or dataset_id not in (None, place):
            raise InputError(f"--out: in {root}, a folder's path must be its Minari id. Give only --id.")
        dataset_id = place
    check_target(folder)
    return folder, dataset_id


def collect_dataset(
    folder: Path,
    dataset_id: str | None,
    run: Path | None,
    member: int | None,
    env_name: str | None,
    count: int,
    noise: float,
    seed: int,
    reporter: Reporter,
) -> dict[str, Any]:
    """With no `run`, actions are random. `env_name` replaces the run's environment."""
    policy, config, source = None, RunConfig(env=None), "random actions"
    if run is not None:
        policy, member = load_member(stored := RunFolder.open(run), member, reporter.note)
        config, source = resolve(stored.config())[0], f"member {member} of a saved run, with noise {noise:g}"
    elif noise or member is not None:
        raise InputError("--noise and --member are for a saved policy. Name its run folder, or leave them out.")
    config = config.in_env(env_name)
    if (env := plain_simulator(config)) is None:
        raise InputError("There is no environment to collect in. Add --env, as in --env gymnax:Pendulum-v1.")
    continuous = isinstance(env.actions, Box)
    if not math.isfinite(noise) or (noise > 1 and not continuous):
        raise InputError(f"--noise is {noise}; it must be finite, and a chance from 0 to 1 for discrete actions.")
    key = Stream.COLLECT.key(jax.random.key(seed))
    if policy is not None:
        policy = fitted(policy, env, str(config.env))

    check_room(env, count, "--episodes")
    reporter.note(f"Collecting {count:,} episodes in {config.env} from {source} ...")
    with signs_of_life(reporter, "collecting"):
        episodes = record_episodes(env, key, count, policy, noise, mask_of(env))
    returns = np.array([episode.reward.sum(dtype=np.float64) for episode in episodes])
    if not np.isfinite(returns).all():
        raise InputError(
            f"{config.env} went non-finite in episode {np.isfinite(returns).argmin()}; nothing was written."
        )
    about: dict[str, Any] = {"description": f"Collected by evorl-ext in {config.env} from {source}."}
    if env.obs_keys:
        about[minari.FLATTENED_KEYS] = list(env.obs_keys)
    if env.obs_spec.names or env.obs_spec.needs_encoding:
        about[minari.FLATTENED_SPEC] = json.dumps(asdict(env.obs_spec))
    write_minari(folder, dataset_id, episodes, env.actions, env.gymnasium_spec, about)
    return {"episodes": count, "steps": sum(len(e.reward) for e in episodes), "mean_return": float(returns.mean())}
