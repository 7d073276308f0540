"""Everything that a config describes, ready to compile."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from evorl_ext import plugins
from evorl_ext.build.simulator import baselines_of, controller_of
from evorl_ext.build.start import Start
from evorl_ext.config.run import RunConfig
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.envs.simulator import Simulator
from evorl_ext.errors import InputError
from evorl_ext.networks.policy import Policy
from evorl_ext.population.devices import idle_accelerator, request_cpu_devices, usable_cores
from evorl_ext.population.layout import Population
from evorl_ext.reporter import Reporter
from evorl_ext.trees import Tree
from evorl_ext.workflows.baselines import Baselines
from evorl_ext.workflows.episodes import Played
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.ope.evidence import Fitted


class Loaded(NamedTuple):
    """Whatever of a config's task has been read or measured already."""

    dataset: Dataset | None = None
    simulator: Simulator | None = None
    baselines: Baselines | None = None
    start: Start | None = None


@dataclass(frozen=True)
class Experiment:
    config: Any  # with everything that was left to the dataset filled in
    workflow: Any
    # The workflow's inputs on the host, for a config that may differ in its budget. Without `baselines` they are
    # good only for their shapes, which are the same for every budget.
    inputs_for: Callable[[Any, Baselines | None], Tree]
    simulator: Simulator | None
    known_baselines: Baselines | None = None
    fingerprint: str | None = None  # of the dataset
    data_returns: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of its whole episodes
    evidence: Fitted | None = None  # where members are ranked by the dataset alone, with guards
    flaw: str | None = None  # why nothing can be learned from that dataset
    data_range: np.ndarray | None = None  # the least and the greatest of each entry that it observes

    @cached_property
    def baselines(self) -> Baselines | None:
        """They are measured when first asked for."""
        if self.simulator is None:
            return None
        return self.known_baselines or baselines_of(self.config, self.simulator)

    @cached_property
    def compared(self) -> Played | None:
        """The user's controller, on the first of the test episodes."""
        config = self.config
        if (controller := controller_of(config, self.simulator)) is None:
            return None
        key = Stream.TEST.key(jax.random.key(config.seed))
        return controller.score(key, config.fitness.test_episodes, config.controller_episodes[0])

    def inputs(self, config: RunConfig) -> Tree:
        """On every device. Only a race, or a ranking by limits, needs the baselines."""
        baselines = self.baselines if config.is_race or config.limits else None
        return self.workflow.population.place(self.inputs_for(config, baselines))


def build_population(config: RunConfig, reporter: Reporter, small: bool = False) -> Population:
    wanted = config.population
    is_in_time = request_cpu_devices(wanted.devices or 1)
    is_short = jax.default_backend() == "cpu" and jax.device_count() < min(usable_cores(), wanted.size)
    if is_short and not is_in_time and wanted.devices is None:
        reporter.note(
            "JAX had already started with one CPU device, which is slower. "
            f"Set JAX_NUM_CPU_DEVICES={usable_cores()} before starting Python to use every core."
        )
    if advice := idle_accelerator():
        reporter.note(advice)
    devices = wanted.devices
    if config.is_challenge and devices is None and jax.process_count() == 1:
        devices = min(config.rungs(1)[0][0], jax.device_count())  # the others would idle, and the host can act there
    return Population.create(wanted.size, wanted.layout, devices, small)


def check_one_process(config: RunConfig) -> None:
    if jax.process_count() > 1:
        raise InputError(f"env: {config.env} steps on the host, and training in it takes one process, not a cluster.")


def users_fitness(name: str, policy: Callable[[], Policy]) -> tuple[Callable[[jax.Array, Policy], Any], bool]:
    """The function, and whether it can be compiled. `policy` makes one like those that it will get, to try it on."""
    function = plugins.find(name, "fitness.function")
    try:
        result, compiles = jax.eval_shape(lambda: function(jax.random.key(0), policy())), True
    except Exception:  # code that needs real numbers fails in many ways; a true fault fails again below
        try:
            result, compiles = function(jax.random.key(0), jax.jit(policy)()), False
        except Exception as error:
            raise InputError(f"fitness.function: calling {name} with a key and a policy fails: {error!r}") from error
    if not (isinstance(result, int | float) or getattr(result, "shape", None) == ()):
        raise InputError(f"fitness.function: {name} must return one number, not {result!r}.")
    return function, compiles
