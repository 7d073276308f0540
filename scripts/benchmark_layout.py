"""Member-updates per second of ReBRAC in the default layout, against plain vmap on one device.

    python scripts/benchmark_layout.py [--repeats N] [key=value ...]

Both run whole rounds of `pbt-rebrac-pendulum` at 3x256, batch 256, population 8, with fitness
and exploit included, and take turns so that a busy machine slows both. The ceiling is the rate
if an update were only its hidden layers' products, at the speed of one large product.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp

import evorl_ext

WORK = [
    "agent.hidden_sizes=[256,256,256]",
    "agent.batch_size=256",
    "population.size=8",
    "pbt.updates_per_round=200",
]
# Products of three 256s: 6 for the target, 12 for the critics, and 14 in every second update for the actor.
FLOPS_PER_UPDATE = 25 * 2 * 256**3
LAYOUTS = {"default": [], "vmap on one device": ["population.layout=vmap", "population.devices=1"]}


def timer(overrides: list[str]) -> Callable[[], float]:
    """A function that runs one more round and returns its member-updates per second."""
    workflow, inputs = evorl_ext.make_workflow("pbt-rebrac-pendulum", overrides)
    step = jax.jit(workflow.step, donate_argnums=0)
    state = jax.jit(workflow.init)(jax.random.key(0), inputs)

    def timed_round() -> float:
        nonlocal state
        before = int(state.members.agent.step[0])
        start = time.perf_counter()
        state, _ = jax.block_until_ready(step(state))
        seconds = time.perf_counter() - start
        return workflow.population.size * (int(state.members.agent.step[0]) - before) / seconds

    timed_round()  # compiles
    return timed_round


def matmul_flops(size: int = 2048) -> float:
    """What the machine reaches on one large float32 product."""
    matrix = jnp.ones((size, size))
    start = time.perf_counter()
    for _ in range(5):
        (matrix @ matrix).block_until_ready()
    return 5 * 2 * size**3 / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    args = parser.parse_args()

    timers = {name: timer([*WORK, *args.overrides, *keys]) for name, keys in LAYOUTS.items()}
    matmul_flops()  # compiles
    timers["ceiling"] = lambda: matmul_flops() / FLOPS_PER_UPDATE
    turns = [{name: run() for name, run in timers.items()} for _ in range(args.repeats)]

    def show(name: str, values: list[float], unit: str) -> None:
        print(f"{name:<20}{statistics.median(values):8.2f} {unit} ({min(values):.2f} to {max(values):.2f})")

    print(f"jax {jax.__version__}, {jax.device_count()} x {jax.devices()[0].device_kind}; median and range")
    for name in timers:
        show(name, [turn[name] for turn in turns], "member-updates/s")
    show("ratio", [turn["default"] / turn["vmap on one device"] for turn in turns], "times")


if __name__ == "__main__":
    main()
