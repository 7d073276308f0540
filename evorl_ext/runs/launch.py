"""Compiles an experiment, and makes the state that its rounds start from, unless that cannot fit in memory."""

import math

import jax

from evorl_ext.build.experiment import Experiment
from evorl_ext.config.run import PBTRunConfig, RunConfig
from evorl_ext.datasets.budget import free_memory
from evorl_ext.errors import DoesNotFitError
from evorl_ext.population.devices import device_memory
from evorl_ext.population.layout import Spread
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.scorer import Scorer
from evorl_ext.storage import snapshot
from evorl_ext.trees import Tree


class Launch:
    def __init__(self, experiment: Experiment, compiler: Compiler, scorer: Scorer | None, resuming: bool) -> None:
        """Traces the start, and checks that it fits. Nothing is allocated yet."""
        self._experiment, self._compiler, self._scorer, self._resuming = experiment, compiler, scorer, resuming
        workflow, inputs = experiment.workflow, experiment.inputs_for(experiment.config, None)
        self._inputs = _shapes(inputs, jax.tree.map(lambda _: workflow.population.everywhere, inputs))
        self._start = workflow.start(experiment.config.seed, self._inputs, plays=False)
        state = compiler.trace(self._start).out_info
        self.template = _shapes(state, workflow.population.shardings(state))  # the state's shapes, without its inputs
        self._check_memory(None)

    def first_state(self, config: RunConfig, rounds_per_call: int, stored: snapshot.Named | None) -> Tree:
        """The state to go on from, which is `stored` if there is one."""
        experiment, compiler, workflow = self._experiment, self._compiler, self._experiment.workflow
        shapes = self.template._replace(inputs=self._inputs)
        stages, listing = workflow.stages(shapes, rounds_per_call), workflow.policies(shapes)
        is_new, tests = not all(map(compiler.has, [*stages, listing])), []
        with compiler.compiling("the training round and the test episodes" if is_new else None):
            for stage in stages if stored is not None else [*stages, self._start]:
                compiler.prepare(stage)
            if self._scorer is not None and is_new:
                rows = compiler.trace(listing).out_info.values()
                tests = self._scorer.stages([jax.tree.map(_one_row, policies) for policies in rows])
            for stage in (*tests, listing):
                compiler.prepare(stage)
            # The host has a core to itself for these, as the round compiles on one.
            _ = experiment.baselines
            inputs = experiment.inputs(config)
            start = workflow.start(config.seed, inputs, plays=True) if stored is None else None
        if is_new:
            if self._scorer is not None:
                self._scorer.check_memory(tests)
            self._check_memory(max(map(compiler.working_bytes, stages), default=None))
        if start is None:
            return snapshot.to_devices(stored or {}, self.template, workflow.population)._replace(inputs=inputs)
        return compiler.run(start)._replace(inputs=inputs)

    def _check_memory(self, work: int | None) -> None:
        """`work` is a round's scratch space on a device, once the compiler has told it."""
        mesh, state = self._experiment.workflow.population.mesh, self.template
        devices, members = mesh.local_devices, _bytes_of(state.members)
        shared = _bytes_of(state._replace(members=None))
        spread = sum(_bytes_of(part) for part in state if isinstance(part, Spread))
        parts = {
            "members": members // mesh.size,
            "shared": shared - spread + spread // mesh.size,
            "work": members // mesh.size if work is None else work,  # at the least, a copy holds the members twice
        }
        others = 1 - len(devices) / mesh.size
        # The copy that a checkpoint is written from.
        on_host = {"members": members - int(others * members), "shared": shared - int(others * spread)}
        host = float(free_memory())
        if self._resuming:  # the checkpoint that was read is about to be dropped
            host += sum(on_host.values())
        if devices[0].platform == "cpu":  # they all live in the host's memory, where the dataset already is
            needs = [
                ({part: len(devices) * size + on_host.get(part, 0) for part, size in parts.items()}, host, "the host")
            ]
        else:
            parts["inputs"], kind = _bytes_of(self._inputs), devices[0].device_kind
            needs = [
                (parts, device_memory(devices[0]) or math.inf, f"each {kind}"),
                (on_host, host, "the host, for checkpoints"),
            ]
        for sizes, free, where in needs:
            if (needed := sum(sizes.values())) > free:
                part = max(sizes, key=sizes.__getitem__)
                what, keys = _advice(self._experiment.config)[part]
                mend = "Change population.devices, or resume on a larger machine" if self._resuming else f"Lower {keys}"
                raise DoesNotFitError(
                    f"This run needs about {needed / 2**30:,.1f} GiB on {where}, which has {free / 2**30:,.1f} GiB "
                    f"free. The largest part is {what}, at {sizes[part] / 2**30:,.1f} GiB. {mend}.",
                    part,
                    share=1 - (needed - free) / sizes[part],
                )


def _advice(config: RunConfig) -> dict[str, tuple[str, str]]:
    """What each part of the memory is to the user, and the keys that shrink it."""
    if not isinstance(config, PBTRunConfig):
        return {
            "members": ("the members' weights", "population.size or agent.hidden_size"),
            "shared": ("the strategy's state", "agent.hidden_size, or choose another evolution.strategy"),
            "work": ("a generation's working space", "population.size, evolution.episodes or agent.hidden_size"),
            "inputs": ("the policy that it starts from", "agent.hidden_size"),
        }
    private = "online.buffer_size " if config.online.buffer == "private" else ""
    replays = any(group.experience == "replay" for group in config.all_groups.values())
    work = "agent.batch_size, agent.hidden_sizes, fitness.episodes, pbt.updates_per_round or population.size"
    return {
        "members": ("the members' state", f"population.size, {private}or agent.hidden_sizes, or use more devices"),
        "shared": ("the replay buffer", "online.buffer_size") if replays else ("the search's state", "population.size"),
        "work": ("a round's working space", work),
        "inputs": ("the dataset", "the size of data.path"),
    }


def _bytes_of(tree: Tree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _one_row(rows: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(rows.shape[1:], rows.dtype)


def _shapes(tree: Tree, shardings: Tree) -> Tree:
    return jax.tree.map(lambda x, where: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=where), tree, shardings)
