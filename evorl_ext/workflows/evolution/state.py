"""What the genetic algorithm and the evolution strategies have in common."""

from typing import Any, NamedTuple

import jax

from evorl_ext.envs.base import EnvState
from evorl_ext.networks.normalize import Moments
from evorl_ext.trees import Tree

Settings = dict[str, Any]  # the run's inputs, such as `mutation_std`
LEAST_STEPS = "least_steps"  # an optional input: see `run_episodes`
START = "start"  # another: the `Weights` to begin from


class Individual(NamedTuple):
    """The last three are None unless the matching transfer is on."""

    params: Tree
    stats: Moments | None = None  # None where the population has one set
    env: EnvState | None = None
    hidden: jax.Array | None = None
    fitness: jax.Array | None = None


class EvolutionState(NamedTuple):
    """Members as they were scored; the next generation starts by replacing them."""

    key: jax.Array
    round: jax.Array  # generations done
    members: Individual  # a row per slot
    fitness: jax.Array  # a row per member
    search: Tree  # the strategy's own
    inputs: Settings


class EvolutionMetrics(NamedTuple):
    """A row per member."""

    fitness: jax.Array
    parent: jax.Array
    env_steps: jax.Array
