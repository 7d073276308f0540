"""The last few steps, which a policy keeps in its carry and shows its actor beside each observation.

The carry is one vector: 1 once the episode has begun, then some readings and the action of each step, latest first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from evorl_ext.spaces import Actions, ObsSpec, middle_action


@dataclass(frozen=True)
class Past:
    """For a policy from a log, whose actor sees whole readings, as `data.history` stacks them in a dataset."""

    steps: int
    first_action: tuple[float, ...]

    def readings(self, stacked: int) -> int:
        return (stacked - self.steps * len(self.first_action)) // (self.steps + 1)

    def stacked(self, carry: jax.Array, obs: jax.Array) -> jax.Array:
        """What the actor sees."""
        first = jnp.concatenate([obs, jnp.array(self.first_action, jnp.float32)] * self.steps)
        return jnp.concatenate([obs, jnp.where(carry[0] > 0, carry[1:], first)])

    def carry(self, carry: jax.Array, obs: jax.Array, action: jax.Array) -> jax.Array:
        past = self.stacked(carry, obs)[len(obs) :]
        longer = jnp.concatenate([jnp.ones(1, jnp.float32), obs, action.ravel().astype(jnp.float32), past])
        return longer[: len(carry)]  # the oldest step drops out


@dataclass(frozen=True)
class Recent:
    """For a policy from a simulator, whose actor sees each step's action, and how the readings changed in it.

    A speed is a small difference between two large readings. As an input of its own, it is standardised by itself.
    Arrays may have leading axes, and `xp` is numpy or jax.numpy.
    """

    at: int  # the place of all that among the actor's inputs
    first_action: tuple[float, ...]  # stands in for the actions before an episode's start
    steps: int = 1
    spans: tuple[tuple[int, int], ...] = ()  # of the readings that are remembered, in an observation

    @classmethod
    def of(cls, spec: ObsSpec, actions: Actions, steps: int, but: Sequence[str | None] = ()) -> "Recent":
        """It leaves out images, text and the parts named in `but`."""
        kept = [at for part, at in spec.places().items() if not (part.is_image or part.is_text or part.name in but)]
        return cls(spec.size - spec.pixels, middle_action(actions), steps, tuple((at.start, at.stop) for at in kept))

    @classmethod
    def last_action(cls, spec: ObsSpec, actions: Actions) -> "Recent":
        return cls(spec.size - spec.pixels, middle_action(actions))

    @property
    def size(self) -> int:
        """The numbers that it adds to an observation."""
        return self.steps * (sum(stop - start for start, stop in self.spans) + len(self.first_action))

    def readings(self, stacked: int) -> int:
        return stacked - self.size

    def first_frames(self, obs: Any, xp: Any) -> Any:
        """At an episode's start, as if nothing had moved."""
        action = xp.broadcast_to(xp.array(self.first_action, xp.float32), (*obs.shape[:-1], len(self.first_action)))
        return xp.concatenate([*self._remembered(obs), action] * self.steps, axis=-1)

    def next_frames(self, frames: Any, obs: Any, action: Any, xp: Any) -> Any:
        return xp.concatenate([*self._remembered(obs), action, frames], axis=-1)[..., : self.size]

    def joined(self, obs: Any, frames: Any, xp: Any) -> Any:
        """What the actor sees."""
        if self.spans:
            # Each step's readings are taken from those of the step after it, and its action stays as it is.
            later = self.next_frames(frames, obs, xp.zeros_like(frames[..., : len(self.first_action)]), xp)
            is_action = [False] * (self.size // self.steps - len(self.first_action)) + [True] * len(self.first_action)
            frames = xp.where(xp.array(is_action * self.steps), frames, later - frames)
        return xp.concatenate([obs[..., : self.at], frames, obs[..., self.at :]], axis=-1)

    def without(self, stacked: Any, xp: Any) -> Any:
        return xp.concatenate([stacked[..., : self.at], stacked[..., self.at + self.size :]], axis=-1)

    def stacked(self, carry: jax.Array, obs: jax.Array) -> jax.Array:
        return self.joined(obs, self._frames(carry, obs), jnp)

    def carry(self, carry: jax.Array, obs: jax.Array, action: jax.Array) -> jax.Array:
        frames = self.next_frames(self._frames(carry, obs), obs, action.ravel().astype(jnp.float32), jnp)
        return jnp.concatenate([jnp.ones(1, jnp.float32), frames])

    def _frames(self, carry: jax.Array, obs: jax.Array) -> jax.Array:
        return jnp.where(carry[0] > 0, carry[1:], self.first_frames(obs, jnp))

    def _remembered(self, obs: Any) -> list[Any]:
        return [obs[..., start:stop] for start, stop in self.spans]
