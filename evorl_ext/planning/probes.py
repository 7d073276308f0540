"""What an update and a step cost on the hardware at hand, at sizes between and beyond those that were timed."""

from dataclasses import dataclass

import numpy as np

BATCH = 256  # of the updates that are timed by the number of members
Curve = dict[int, float]  # seconds, by size


@dataclass(frozen=True)
class Probes:
    """Of one device. An update is SAC's, with two critics 256 wide."""

    by_members: Curve  # an update of so many members at once
    by_batch: Curve  # one member's update
    by_envs: Curve  # a step of so many environments; empty unless the simulator is compiled
    memory: int  # in bytes

    def update_seconds(self, members: int, batch: int = BATCH) -> float:
        """Many members are bound by their weights, or by their rows together."""
        return max(_at(self.by_members, members), _at(self.by_batch, members * batch))

    def step_seconds(self, envs: int) -> float:
        return _at(self.by_envs, envs)

    def members_within(self, slowdown: float) -> int:
        """The most, as a power of two, whose update takes no more than so many times as long as one member's."""
        counts = powers_of_two(1, max(self.by_members))
        return max(count for count in counts if self.update_seconds(count) <= slowdown * self.update_seconds(1))


def powers_of_two(least: int, most: float) -> list[int]:
    """From `least`, which is always among them."""
    powers = [least]
    while 2 * powers[-1] <= most:
        powers.append(2 * powers[-1])
    return powers


def _at(curve: Curve, size: int) -> float:
    """Beyond the largest size that was timed, the device is taken to be full."""
    sizes = sorted(curve)
    seconds = np.maximum.accumulate([curve[own] for own in sizes])  # noise must not make more work look quicker
    return float(np.interp(size, sizes, seconds)) * max(size / sizes[-1], 1)
