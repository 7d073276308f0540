"""Turns `budget.minutes` into rounds, once, by timing rounds that are then thrown away."""

import time

import jax
import numpy as np

from evorl_ext.config.budget import cost, is_planned, with_measured
from evorl_ext.config.load import length_notes
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.population import cluster
from evorl_ext.reporter import Reporter
from evorl_ext.runs.job import Job
from evorl_ext.runs.programs import Programs, rounds_per_call
from evorl_ext.runs.scorer import Scorer
from evorl_ext.storage import snapshot
from evorl_ext.trees import take

_TIMED_SHARE, _TIMED_SECONDS = 0.025, (1.0, 30.0)  # of the budget, within those bounds
_CLOSING_SECONDS = 2.0  # for the last checkpoint, the policies and the report


def plan_minutes(
    job: Job,
    programs: Programs,
    scorer: Scorer,
    stored: snapshot.Named | None,
    done: int,
    began: float,
    reporter: Reporter,
) -> Programs:
    """Gives `job` its length, and returns the programs for that. `began` is on `perf_counter`."""
    config = job.config
    if (minutes := config.budget.minutes) is None or job.keeps_time(began):
        return programs
    if is_planned(config):
        if not done:
            reporter.note("budget.minutes goes by the times under budget.measured. Remove those to measure again.")
        return programs
    state, step = programs.start(scorer, stored)
    reporter.note("Timing a round ...")
    policy = job.workflow.population.fetch(job.workflow.population.replicate(jax.jit(job.a_policy)(state)))
    state, inputs = job.trial(jax.block_until_ready(state))
    times, enough = [], 0
    while not enough:
        start = time.perf_counter()
        state, metrics = step(state, inputs)
        metrics = jax.device_get(metrics)
        middle = time.perf_counter()
        state, last = job.on_host(state, take(metrics, -1))
        line = job.line(last)
        times.append((middle - start, time.perf_counter() - middle))
        timed = times[isinstance(job.env, HostEnv) and job.env.trains :]  # there, the first also compiles
        (enough,) = cluster.largest(np.sum(timed) >= np.clip(_TIMED_SHARE * 60 * minutes, *_TIMED_SECONDS))
    del state
    on_devices, on_host = np.mean(times[1:] or times, axis=0)  # the first call also loads the program
    rounds = job.round_seconds(on_devices / programs.rounds_per_call, on_host, line)
    closing = scorer.seconds(policy) * (1 + job.closing_episodes / config.fitness.test_episodes) + _CLOSING_SECONDS
    closing += job.assessor.seconds(policy) if job.assessor else 0
    found = np.array([time.perf_counter() - began + closing, *rounds], np.float32)
    outside, *agreed = cluster.leaders(found).tolist()
    measured = {"round_seconds": tuple(float(f"{own:.4g}") for own in agreed)}
    if done:  # the clock so far includes those rounds
        outside -= 60 * (cost(with_measured(config, start_seconds=0.0, **measured), "minutes", done) or 0)
    job.replan(config := with_measured(config, start_seconds=round(max(outside, 0), 1), **measured))
    updates = config.updates(config.turns(config.rounds))
    for note in (f"The budget allows {updates:,} updates, in {config.rounds:,} rounds.", *length_notes(config)):
        reporter.note(note)
    return programs if rounds_per_call(job, done) == programs.rounds_per_call else Programs(job, done)
