"""Times a few short programs on an accelerator, once for each kind of device and each simulator."""

import hashlib
import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from evorl_ext.agents.sac import SAC
from evorl_ext.backend.compiling import quick_to_compile
from evorl_ext.backend.timing import seconds_per_call
from evorl_ext.buffers.batch import Batch
from evorl_ext.datasets.budget import free_memory
from evorl_ext.envs.base import Env
from evorl_ext.planning.probes import BATCH, Curve, Probes
from evorl_ext.population import cluster
from evorl_ext.population.devices import device_memory
from evorl_ext.trees import Tree
from evorl_ext.version import __version__

MEMBERS, BATCHES, ENVS = (1, 8, 64), (2048, 16384), (64, 2048, 32768)
_AGENT = SAC(obs_dim=32, action_dim=8, hidden_sizes=(256, 256), num_bins=51)
_REPEATS = 16  # inside a program, as a round has them
_SECONDS = 0.2  # for timing each

_known: dict[str, Curve] = {}


class Probe(NamedTuple):
    """`work` does `_REPEATS` updates or steps from the state that `start` makes of a key."""

    start: Callable[[jax.Array], Tree]
    work: Callable[[Tree], Tree]


def measure_probes(env: Env | None) -> Probes:
    """Every process gets the leader's, so that all make the same plan."""
    updates = f"an update of evorl-ext {__version__}"
    by_members = _curve(f"members in {updates}", {count: _updates(count, BATCH) for count in MEMBERS})
    by_batch = {BATCH: by_members[1]} | _curve(f"rows in {updates}", {rows: _updates(1, rows) for rows in BATCHES})
    by_envs: Curve = {}
    if env is not None:
        by_envs = _curve(_described(env.host_stepper.traced_step), {count: _steps(env, count) for count in ENVS})
    return Probes(by_members, by_batch, by_envs, int(cluster.leaders(np.array([_memory()], np.float32))[0]))


def _memory() -> int:
    return device_memory(jax.local_devices()[0]) or int(free_memory())


def _updates(members: int, rows: int) -> Probe:
    hyperparams = SAC.Hyperparams()

    def start(key: jax.Array) -> Tree:
        obs, next_obs = jax.random.normal(key, (2, rows, _AGENT.obs_dim))
        action, zeros = jnp.tanh(obs[:, : _AGENT.action_dim]), jnp.zeros(rows)
        batch = Batch(obs=obs, action=action, reward=obs[:, 0], next_obs=next_obs, terminated=zeros)
        return key, _AGENT.init(key, hyperparams), batch

    def work(key: jax.Array, state: Tree, batch: Batch) -> Tree:
        def update(state: Tree, key: jax.Array) -> Tree:
            return _AGENT.update(key, state, batch, hyperparams)

        return jax.lax.scan(update, state, jax.random.split(key, _REPEATS))[0]

    return _side_by_side(start, work, members)


def _steps(env: Env, count: int) -> Probe:
    def start(key: jax.Array) -> Tree:
        return key, env.reset(key)

    def work(key: jax.Array, state: Tree) -> Tree:
        def step(state: Tree, key: jax.Array) -> Tree:
            return env.step(key, state, jax.random.normal(key, env.actions.shape))[0], None

        return jax.lax.scan(step, state, jax.random.split(key, _REPEATS))[0]

    return _side_by_side(start, work, count)


def _side_by_side(start: Callable[[jax.Array], Tree], work: Callable[..., Tree], count: int) -> Probe:
    return Probe(lambda key: jax.vmap(start)(jax.random.split(key, count)), lambda state: jax.vmap(work)(*state))


def _described(step: Any) -> str:
    """By its operations, as a simulator of one name may change. The addresses of functions differ in every process."""
    return re.sub(r"0x[0-9a-f]+", "", str(step))


def _curve(what: str, probes: dict[int, Probe]) -> Curve:
    """It is kept beside the compiled programs, if those are kept, and else for as long as the process lasts."""
    about = [jax.local_devices()[0].device_kind, jax.__version__, list(probes), what]
    name = f"probe-{hashlib.sha256(json.dumps(about).encode()).hexdigest()[:32]}.json"
    folder = _cache_folder()
    path = None if folder is None else folder / name
    if name not in _known and path is not None:
        with suppress(OSError, ValueError):  # it is not there yet, or is half written
            _known[name] = dict(zip(probes, json.loads(path.read_text()), strict=True))
    if name not in _known:
        _known[name] = _timed(probes)
        if path is not None:
            with suppress(OSError):
                path.write_text(json.dumps(list(_known[name].values())))
    agreed = cluster.leaders(np.array(list(_known[name].values()), np.float32))
    return {size: seconds for size, seconds in zip(probes, agreed.tolist(), strict=True) if np.isfinite(seconds)}


def _cache_folder() -> epath.Path | None:
    folder = jax.config.values["jax_compilation_cache_dir"]
    return epath.Path(folder) if folder and jax.config.values["jax_enable_compilation_cache"] else None


def _timed(probes: dict[int, Probe]) -> Curve:
    """All compile side by side first, so that nothing is timed beside a compiler. A size that may not fit gets NaN."""
    key, programs = jax.random.key(0), dict[int, Any]()
    with ThreadPoolExecutor() as pool:
        for size, probe in probes.items():
            start = jax.jit(probe.start, compiler_options=quick_to_compile()).trace(key)
            lowered = start.lower(), jax.jit(probe.work).lower(start.out_info)
            programs[size] = [pool.submit(program.compile) for program in lowered]
    curve = {}
    for size, (start, work) in programs.items():
        if size > min(probes) and _bytes_of(work.result()) > _memory() / 2:
            curve[size] = np.nan
        else:
            curve[size] = seconds_per_call(partial(work.result(), start.result()(key)), _SECONDS) / _REPEATS
    return curve


def _bytes_of(program: Any) -> int:
    analysis = program.memory_analysis()
    if analysis is None:
        return 0
    return analysis.argument_size_in_bytes + analysis.output_size_in_bytes + analysis.temp_size_in_bytes
