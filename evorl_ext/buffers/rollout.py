"""What an on-policy agent learns from."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.buffers.batch import Packed, packed
from evorl_ext.errors import InputError


class Rollout(NamedTuple):
    """An agent's own latest steps in some environments that run side by side. Arrays are (step, environment, ...).

    Attributes:
        obs: What the agent saw.
        action: What its `explore` returned.
        reward: Each step's reward.
        next_obs: What followed. It is the true one at an episode's end too.
        terminated: Whether the episode ended there.
        truncated: Whether it met its time limit there.
        carry: The agent's carry before the first step.
    """

    obs: Any
    action: jax.Array
    reward: jax.Array
    next_obs: Any
    terminated: jax.Array
    truncated: jax.Array
    carry: Any = None

    @classmethod
    def of(cls, obs: jax.Array, action: jax.Array, outcome: Any, carry: Any = None, pixels: int = 0) -> "Rollout":
        """Make one from what a `scan` over `explore` and `step_and_reset` stacks.

        Args:
            obs: What the agent saw.
            action: What its `explore` returned.
            outcome: What `step_and_reset` returned.
            carry: The agent's carry before the first step.
            pixels: The agent's `pixels`. So many entries at the end of an observation are kept as bytes.

        Returns:
            The rollout.
        """
        obs, next_obs = packed(obs, pixels), packed(outcome.next_obs, pixels)
        return cls(obs, action, outcome.reward, next_obs, outcome.terminated, outcome.truncated, carry)

    def checked(self, obs_dim: int, action_dim: int) -> "Rollout":
        """With flags as booleans, and a last axis on the actions. A wrong shape raises `InputError`."""
        if len(steps := jnp.shape(self.reward)) != 2:
            raise InputError(f"rollout.reward has shape {steps}, and must be (step, environment).")
        action = self.action[..., None] if action_dim == 1 and jnp.shape(self.action) == steps else self.action
        rollout = self._replace(action=action, terminated=self.terminated > 0, truncated=self.truncated > 0)
        widths = {"obs": (obs_dim,), "next_obs": (obs_dim,), "action": (action_dim,), "terminated": (), "truncated": ()}
        for name, width in widths.items():
            value = getattr(rollout, name)
            if not isinstance(value, Packed) and jnp.shape(value) != (wanted := (*steps, *width)):
                raise InputError(f"rollout.{name} has shape {jnp.shape(value)}, and this agent needs {wanted}.")
        return jax.tree.map(jnp.asarray, rollout)
