"""A job's compiled programs: its first state, and a call of one or more rounds."""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import jax
import numpy as np

from evorl_ext.backend.compiling import quick_to_compile
from evorl_ext.runs.job import Job, Workflow
from evorl_ext.runs.memory import check_memory
from evorl_ext.runs.scorer import Scorer
from evorl_ext.storage import snapshot
from evorl_ext.trees import Tree
from evorl_ext.workflows.warm_up import WarmUp

Step = Callable[..., tuple[Tree, Tree]]  # of a state and, optionally, other inputs than the job's


class Programs:
    """The inputs travel beside the state: returning them from a program would copy the dataset."""

    def __init__(self, job: Job, done: int = 0) -> None:
        """Traces the start, and checks that it fits in memory. `done` counts the rounds already run."""
        self._job, workflow = job, job.workflow
        self.rounds_per_call = rounds_per_call(job, done)
        self._compiled: tuple[Any, Any] | None = None
        self._played: Tree = None  # the warm-up, from when it is played until the first state takes it
        # A user's own code may read variables that have changed since an earlier run, so it is traced anew.
        if job.scores_on_host or job.warm_up or job.config.own_objects:
            init, self._step = _jitted(workflow, job.on_devices, job.warm_up, self.rounds_per_call)
        else:
            init, self._step = _shared(cast(Any, workflow), self.rounds_per_call)

        self._seed = np.int32(job.config.seed)
        self._inputs = _shapes(job.host_inputs, jax.tree.map(lambda _: workflow.population.everywhere, job.host_inputs))
        played = job.warm_up and job.warm_up.shapes
        self._init = init.trace(self._seed, self._inputs, played)
        self.template = _shapes(self._init.out_info, workflow.population.shardings(self._init.out_info))
        check_memory(job, self.template, resuming=done > 0)

    def trace_step(self) -> jax.stages.Traced:
        return self._step.trace(self.template, self._inputs)

    def start(self, scorer: Scorer, stored: snapshot.Named | None) -> tuple[Tree, Step]:
        """The state to go on from, which is `stored` if there is one, and the step."""
        job = self._job
        first, step = self._compiled = self._compiled or self._compile(scorer, stored is not None)
        if first is not None:
            played, self._played = self._played or self._warmed_up(), None
            state = first(self._seed, job.inputs, played)
        else:
            state = snapshot.to_devices(stored or {}, self.template, job.workflow.population)
        return state, lambda state, inputs=None: step(state, job.inputs if inputs is None else inputs)

    def _warmed_up(self) -> Tree:
        return self._job.warm_up and self._job.warm_up.play(self._job.config.seed)

    def _compile(self, scorer: Scorer, resumes: bool) -> tuple[Any, Any]:
        job = self._job
        with scorer.compiler.compiling("the training round and the test episodes") as submit:
            each = submit(self.trace_step().lower())  # first, as it takes longest
            scorer.prepare(submit, jax.eval_shape(job.a_policy, self.template))
            first = None if resumes else submit(self._init.lower())
            _ = job.baselines  # a core is free, as the round compiles on one
            self._played = None if resumes else self._warmed_up()
        step = each.result()
        scorer.check_memory()
        if (analysis := step.memory_analysis()) is not None:
            check_memory(job, self.template, analysis.temp_size_in_bytes, resumes)
        return first and first.result(), step


def _jitted(workflow: Workflow, one_round: Step, warm_up: WarmUp | None, rounds: int) -> tuple[Any, Any]:
    """The first state, and a call of so many `rounds`, which reuses its argument's memory."""

    def init(seed: jax.Array, inputs: Tree, played: Tree) -> Tree:
        inputs = inputs._replace(warmed=warm_up.opened(played)) if warm_up else inputs
        return workflow.init(jax.random.key(seed), inputs)._replace(inputs=None)

    def step(state: Tree, inputs: Tree) -> tuple[Tree, Tree]:
        def one(state: Tree, _: None) -> tuple[Tree, Tree]:
            state, metrics = one_round(state._replace(inputs=inputs))
            return state._replace(inputs=None), metrics

        state, metrics = jax.lax.scan(one, state, length=rounds)
        return workflow.population.pin(state), workflow.population.replicate(metrics)

    return jax.jit(init, compiler_options=quick_to_compile()), jax.jit(step, donate_argnums=0)


@functools.lru_cache(maxsize=8)
def _shared(workflow: Any, rounds: int) -> tuple[Any, Any]:
    """Workflows are equal if they differ only in their inputs, so another seed or a resumed run compiles nothing."""
    return _jitted(workflow, workflow.step, None, rounds)


def rounds_per_call(job: Job, done: int) -> int:
    """A divisor of both, so that one program serves every call, and a resumed run gets the same one."""
    config = job.config
    common = 1 if job.scores_on_host else math.gcd(config.rounds, done)
    return max(n for n in range(1, min(config.rounds_per_call, common) + 1) if common % n == 0)


def _shapes(tree: Tree, shardings: Tree) -> Tree:
    return jax.tree.map(lambda x, where: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=where), tree, shardings)
