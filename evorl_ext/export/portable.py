"""A policy as a function of plain arrays, and the check of an exported file against the policy itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.networks.normalize import Moments
from evorl_ext.networks.recurrent import Memory, Recurrent

Arrays = dict[str, Any]
_LANES, _STEPS = 5, 100


@dataclass(frozen=True)
class Portable:
    """`function` takes one row of each of `inputs`, in order, and returns one row of each of `outputs`."""

    inputs: dict[str, int]  # each one's width
    outputs: tuple[str, ...]
    function: Callable[..., tuple[jax.Array, ...]]


def portable(policy: Any) -> Portable:
    if not isinstance(actor := policy.actor, Recurrent):
        carry = policy.reset(jax.random.key(0))
        return Portable({"obs": actor.obs_dim}, ("action",), lambda obs: (policy(obs, carry)[0],))

    first, size = policy.reset(jax.random.key(0)), actor.obs_dim
    start = _flat(first)

    def outputs(obs: jax.Array, carry: jax.Array) -> tuple[jax.Array, jax.Array]:
        carry = jnp.where(carry[0] > 0, carry, start)  # so that zeros start an episode
        stats = Moments(carry[1], carry[2 : 2 + size], carry[2 + size : 2 + 2 * size])
        y, memory = actor.outputs(policy.params, obs, Memory(carry[2 + 2 * size :], stats, first.key))
        return y, _flat(memory)

    def continuous(obs: jax.Array, carry: jax.Array) -> tuple[jax.Array, ...]:
        y, carry = outputs(obs, carry)
        return policy.scaling.to_env(jnp.tanh(y)), carry

    def discrete(obs: jax.Array, carry: jax.Array, noise: jax.Array) -> tuple[jax.Array, ...]:
        logits, carry = outputs(obs, carry)
        return jnp.argmax(logits + noise).astype(jnp.int32), carry, logits

    inputs = {"obs": size, "carry": len(start)}
    if actor.discrete:
        return Portable(inputs | {"noise": actor.network.outputs}, ("action", "next_carry", "logits"), discrete)
    return Portable(inputs, ("action", "next_carry"), continuous)


def _flat(memory: Memory) -> jax.Array:
    """A flag that the episode has begun, the observations' statistics, and the hidden state."""
    stats = memory.stats
    return jnp.concatenate([jnp.ones(1, jnp.float32), stats.samples[None], stats.mean, stats.variance, memory.hidden])


def _probe(policy: Any) -> tuple[Arrays, Arrays]:
    """Inputs like those that the policy has met, and what it makes of them, over some steps of a few episodes."""
    recurrent = isinstance(policy.actor, Recurrent)
    mean, std = (policy.params.stats.mean, jnp.sqrt(policy.params.stats.variance)) if recurrent else policy.scaling[:2]

    def step(carry: Any, turn: tuple[jax.Array, jax.Array]) -> tuple[Any, tuple[Arrays, Arrays]]:
        time, obs = turn
        action, after = policy(obs, carry)
        inputs, outputs = {"obs": obs}, {"action": action}
        if recurrent:
            inputs["carry"], outputs["next_carry"] = jnp.where(time > 0, _flat(carry), 0), _flat(after)
        if recurrent and policy.actor.discrete:
            outputs["logits"] = policy.actor.outputs(policy.params, obs, carry)[0]
            inputs["noise"] = jax.random.gumbel(jax.random.split(carry.key)[0], outputs["logits"].shape)
        return after, (inputs, outputs)

    def episode(key: jax.Array) -> tuple[Arrays, Arrays]:
        obs = mean + 1.5 * std * jax.random.normal(jax.random.fold_in(key, 1), (_STEPS, np.size(mean)))
        return jax.lax.scan(step, policy.reset(key), (jnp.arange(_STEPS), obs))[1]

    lanes = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(1), _LANES))
    return jax.tree.map(lambda array: np.asarray(array).reshape(-1, *array.shape[2:]), lanes)


def largest_error(policy: Any, form: Portable, run: Callable[[Arrays], Any]) -> float:
    """Of `run` against the policy, on a batch and on one row, relative to 1 + the value's size."""
    inputs, expected = _probe(policy)
    errors = []
    for rows in (slice(None), slice(1)):
        results = run({name: inputs[name][rows] for name in form.inputs})
        for name, result in zip(form.outputs, results, strict=True):
            wanted = expected[name][rows]
            fits = np.shape(result) == wanted.shape
            errors.append(np.max(np.abs(result - wanted) / (1 + np.abs(wanted))) if fits else np.inf)
    return float(np.max(errors))
