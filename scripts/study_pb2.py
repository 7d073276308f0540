"""PB2 against `perturb`, with 4 members, on an objective whose best setting moves.

    python scripts/study_pb2.py [--seeds 20] [--first-seed 1]

In each round a member loses the squared distance from its two hyperparameters to a point that circles through their
range. Regret is what the last round's best member has lost in all, as one that always held the best setting loses 0.
"""

import argparse
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.population.layout import Population
from evorl_ext.search.explore import Explore
from evorl_ext.search.space import Range, Space
from evorl_ext.workflows.fitness import Score
from evorl_ext.workflows.pbt import PBT, PBTInputs
from evorl_ext.workflows.trainer import Member

ROUNDS = 40


@dataclass(frozen=True)
class MovingTarget:
    """A trainer whose members hold only their round and their score."""

    agent: Any = None
    updates: int = 1

    def init(self, key: jax.Array, values: Any, task: Any) -> tuple[Member, None]:
        return Member((jnp.float32(0), jnp.float32(0))), None

    def train(self, key: jax.Array, member: Member, values: Any, task: Any, buffer: None) -> Any:
        round, score = member.agent
        angle = 2 * jnp.pi * round / ROUNDS
        best = 0.5 + 0.4 * jnp.array([jnp.cos(angle), jnp.sin(angle)])
        lost = jnp.sum((jnp.array([values["x"], values["y"]]) - best) ** 2)
        return Member((round + 1, score - lost)), None, {}

    def empty_buffer(self) -> None:
        return None

    def share(self, buffer: None, steps: None, keep: jax.Array) -> None:
        return None


def regrets(explore: Explore, seeds: range) -> np.ndarray:
    def fitness(key: jax.Array, agent: Any, state: Any, task: Any) -> Score:
        return Score(state[1], jnp.int32(0))

    workflow = PBT(MovingTarget(), fitness, Population.create(4, devices=1), explore=explore)
    space: Space = {name: Range(0.0, 1.0) for name in "xy"}
    task: Any = None

    @jax.jit
    def regret(seed: int) -> jax.Array:
        state = workflow.init(jax.random.key(seed), PBTInputs(task, {}, space))
        return -jax.lax.fori_loop(0, ROUNDS, lambda _, state: workflow.step(state)[0], state).fitness.max()

    return np.array([regret(seed) for seed in seeds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    pb2, perturb = regrets("pb2", seeds), regrets("perturb", seeds)
    for name, values in (("pb2", pb2), ("perturb", perturb), ("difference", perturb - pb2)):
        print(f"{name:<11}{values.mean():.2f} (standard error {values.std(ddof=1) / len(values) ** 0.5:.2f})")
    print(f"pb2 has the lower regret on {(pb2 < perturb).sum()} of {len(seeds)} seeds")


if __name__ == "__main__":
    main()
