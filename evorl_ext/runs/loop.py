"""The host loop: it wakes once a round, or once for several generations, to write what the compiled step did."""

import platform
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jax

from evorl_ext import __version__
from evorl_ext.errors import DivergedError
from evorl_ext.networks.policy import Policy
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.config.run import RunConfig
from evorl_ext.runs.evaluate import normalized, score
from evorl_ext.runs.folder import FORMAT_VERSION, METRICS, RunFolder
from evorl_ext.runs.job import Job, newly_diverged
from evorl_ext.runs.policies import save_policies
from evorl_ext.runs.reporter import Reporter
from evorl_ext.trees import Tree, take

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "gymnax", "brax", "mujoco", "evosax", "orbax-checkpoint")


def start(job: Job, seed: int, rounds: int, compiler: Compiler) -> tuple[Tree, Callable[[Tree], tuple[Tree, Tree]]]:
    """The first state, and a program of `rounds` rounds, which reuses its argument's memory.

    The inputs travel beside the state: returning them from the program would copy the dataset.
    """
    workflow, inputs = job.workflow, job.inputs

    def init(key: jax.Array, inputs: Tree) -> Tree:
        return workflow.init(key, inputs)._replace(inputs=None)

    def step(state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        def one(state: Tree, _: None) -> tuple[Tree, Tree]:
            state, metrics = workflow.step(state._replace(inputs=inputs))
            return state._replace(inputs=None), metrics

        state, metrics = jax.lax.scan(one, state, length=rounds)
        return workflow.population.pin(state), metrics

    key = jax.random.key(seed)
    with compiler.compiling("the population's start and its training round") as submit:
        traced = jax.jit(init).trace(key, inputs)
        first = submit(traced.lower())
        shapes = jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            traced.out_info,
            workflow.population.shardings(traced.out_info),
        )
        each = submit(jax.jit(step, donate_argnums=0).lower(shapes, inputs))
    return first.result()(key, inputs), lambda state: each.result()(state, inputs)


def run_job(job: Job, folder: RunFolder, reporter: Reporter, began: float) -> dict[str, Any]:
    """Train, save the policies, score the winner, and return the summary."""
    config, compiler, previous = job.config, Compiler(reporter), None
    # A divisor of the run's length, so that one program serves every call.
    each = max(n for n in range(1, min(job.rounds_per_call, job.rounds) + 1) if job.rounds % n == 0)
    state, step = start(job, config.seed, each, compiler)
    reporter.begin(job.rounds, 0, time.perf_counter() - began)
    try:
        for done in range(0, job.rounds, each):
            before = time.perf_counter() - began
            state, metrics = step(state)
            metrics = jax.device_get(metrics)
            state, last = job.on_host(state, take(metrics, -1))
            share = (time.perf_counter() - began - before) / each
            for i in range(each):
                line = {"round": done + i + 1, "seconds": round(before + (i + 1) * share, 4)}
                line |= job.line(take(metrics, i) if i < each - 1 else last)
                folder.append_metrics(line)
                reporter.round(line)
                _report_divergence(line, previous, job.rounds, folder, reporter)
                previous = line
    finally:
        reporter.end()

    policies, best, details = job.finish(state._replace(inputs=job.inputs), folder.metrics(), compiler)
    save_policies(folder, policies, best)
    summary = {
        "format_version": FORMAT_VERSION,
        "best_member": best,
        **_test(job, config, take(policies, best), compiler),
        **details,
        "rounds": job.rounds,
        "seconds": round(time.perf_counter() - began, 3),
        "compile_seconds": round(compiler.seconds, 3),
        **_setting(job, config),
    }
    folder.write_summary(summary)
    return summary


def _report_divergence(
    line: dict[str, Any], previous: dict[str, Any] | None, rounds: int, folder: RunFolder, reporter: Reporter
) -> None:
    if len(line["diverged"]) == len(line["fitness"]):
        raise DivergedError(
            f"Every member diverged in round {line['round']}: their weights or fitness are non-finite. "
            f"Lower the learning rates or step sizes; {folder.path / METRICS} has the rounds so far."
        )
    for member in newly_diverged(line, previous):
        parent = line["parent"][member]
        fate = (
            "it ranks last"
            if parent == member or line["round"] == rounds
            else f"it is replaced by a copy of member {parent}"
        )
        reporter.note(f"Warning: member {member} diverged in round {line['round']}; {fate}.")


def _test(job: Job, config: RunConfig, winner: Policy, compiler: Compiler) -> dict[str, Any]:
    result = {} if job.env is None else score(job.env, winner, config.seed, config.fitness.test_episodes, compiler)
    return {
        "test_return": result.get("mean_return"),
        "test_standard_error": result.get("standard_error"),
        "test_episodes": result.get("episodes", 0),
        "test_steps": result.get("steps", 0),
    } | normalized(config, result.get("mean_return"))


def _setting(job: Job, config: RunConfig) -> dict[str, Any]:
    population = job.workflow.population
    versions = {"evorl_ext": __version__, "python": platform.python_version()}
    return {
        "env": config.env,
        "backend": job.env.backend if job.env else None,
        "layout": population.layout,
        "devices": [f"{device.device_kind}:{device.id}" for device in population.mesh.devices.flat],
        "versions": versions | {name: version(name) for name in _LIBRARIES},
    }
