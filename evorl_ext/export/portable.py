"""A policy as a function of plain arrays, and the check of an exported file against the policy itself."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.action_parts import flattened, separated
from evorl_ext.errors import InputError
from evorl_ext.networks.history import Recent
from evorl_ext.networks.normalize import Moments
from evorl_ext.networks.policy import Remembering
from evorl_ext.networks.recurrent import Memory, Recurrent
from evorl_ext.spaces import ObsSpec

Arrays = dict[str, Any]
_LANES, _STEPS = 5, 100


@dataclass(frozen=True)
class Portable:
    """`function` takes one row of each of `inputs`, in order, and returns one row of each of `outputs`."""

    inputs: dict[str, jax.ShapeDtypeStruct]  # of one row
    outputs: tuple[str, ...]
    function: Callable[..., tuple[jax.Array, ...]]


def observed(policy: Any) -> ObsSpec:
    """A single array that is not an image is taken as a vector."""
    spec = policy.obs_spec
    if spec is None:
        return ObsSpec.vector(policy.obs_dim)
    if spec.names or spec.parts[0].is_image:
        return spec
    return ObsSpec((replace(spec.parts[0], shape=(spec.size,)),))


def _row(width: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((width,), np.float32)


def portable(policy: Any) -> Portable:
    """It has an input for each part of the observation that the policy reads, and an output for each of the action."""
    whole = observed(policy)
    spec = whole.without(policy.unread)
    more, outputs, act = _acting(policy)
    outputs = (*action_names(policy), *outputs[1:])
    if taken := [name for name in spec.names if name in (*more, *outputs)]:
        raise InputError(f"The observation has a part named '{taken[0]}', and the file needs that name. Rename it.")

    def function(*arrays: jax.Array) -> tuple[jax.Array, ...]:
        given, rest = arrays[: len(spec.parts)], arrays[len(spec.parts) :]
        vector = jnp.concatenate([part.astype(jnp.float32).ravel() for part in given])
        action, *others = act(whole.padded(vector, policy.unread, jnp), *rest)
        return *_arrays(policy, action), *others

    inputs = {
        part.name or "obs": jax.ShapeDtypeStruct(part.shape, np.dtype("int32" if part.options else part.dtype))
        for part in spec.parts
    }
    return Portable(inputs | more, outputs, function)


def action_names(policy: Any) -> list[str]:
    return [f"action/{part.name}" for part in policy.action_parts] or ["action"]


def _arrays(policy: Any, action: Any) -> list[jax.Array]:
    """Of an action, in the order of `action_names`."""
    parts = policy.action_parts
    return separated(parts, flattened(parts, action, jnp), jnp) if parts else [action]


def _acting(policy: Any) -> tuple[dict[str, jax.ShapeDtypeStruct], tuple[str, ...], Callable[..., Any]]:
    """The inputs after the observation's vector, the outputs, and the function."""
    actor, first = policy.actor, policy.reset(jax.random.key(0))
    if policy.history:
        return _recalling(policy, len(first[0]))
    if isinstance(actor, Remembering):
        return {"carry": _row(len(first))}, ("action", "next_carry"), policy.__call__
    if not isinstance(actor, Recurrent):
        return {}, ("action",), lambda obs: (policy(obs, first)[0],)
    start, size = _flat(first), actor.obs_dim

    def outputs(obs: jax.Array, carry: jax.Array) -> tuple[jax.Array, jax.Array]:
        carry = jnp.where(carry[0] > 0, carry, start)  # so that zeros start an episode
        stats = Moments(carry[1], carry[2 : 2 + size], carry[2 + size : 2 + 2 * size])
        y, memory = actor.outputs(policy.params, obs, Memory(carry[2 + 2 * size :], stats, first.key))
        return y, _flat(memory)

    def continuous(obs: jax.Array, carry: jax.Array) -> tuple[jax.Array, ...]:
        y, carry = outputs(obs, carry)
        return policy.to_env(jnp.tanh(y)).reshape(policy.action_shape or -1), carry

    def discrete(obs: jax.Array, carry: jax.Array, noise: jax.Array) -> tuple[jax.Array, ...]:
        logits, carry = outputs(obs, carry)
        return policy.scaling.to_env(jnp.argmax(logits + noise).astype(jnp.int32)), carry, logits

    inputs = {"carry": _row(len(start))}
    if actor.discrete:
        return inputs | {"noise": _row(actor.network.outputs)}, ("action", "next_carry", "logits"), discrete
    return inputs, ("action", "next_carry"), continuous


def _actor_alone(policy: Any) -> Any:
    """The policy that takes observations with their past already stacked."""
    return replace(policy, history=None, obs_spec=None, obs_keys=None, labels=None, action_parts=())


def _recalling(policy: Any, width: int) -> tuple[dict[str, jax.ShapeDtypeStruct], tuple[str, ...], Callable[..., Any]]:
    """The carry is so many numbers of the past, and then any that the actor has."""
    inputs, outputs, act = _acting(_actor_alone(policy))
    actors = inputs["carry"].shape[0] if "carry" in inputs else 0

    def recalling(obs: jax.Array, carry: jax.Array, *noise: jax.Array) -> tuple[jax.Array, ...]:
        stacked = policy.history.stacked(carry[:width], obs)
        if not actors:
            (action,) = act(stacked)
            return action, policy.history.carry(carry[:width], obs, policy.as_taken(action))
        action, memory, *logits = act(stacked, carry[width:], *noise)
        return (
            action,
            jnp.concatenate([policy.history.carry(carry[:width], obs, policy.as_taken(action)), memory]),
            *logits,
        )

    return inputs | {"carry": _row(width + actors)}, ("action", "next_carry", *outputs[2:]), recalling


def _flat(memory: Any) -> jax.Array:
    """An evolved policy's is a flag that the episode has begun, the observations' statistics, and the hidden state."""
    if not isinstance(memory, Memory):
        return jnp.concatenate([jnp.zeros(0), *map(_flat, memory)]) if isinstance(memory, tuple) else memory
    stats = memory.stats
    return jnp.concatenate([jnp.ones(1, jnp.float32), stats.samples[None], stats.mean, stats.variance, memory.hidden])


def _observations(policy: Any, key: jax.Array) -> jax.Array:
    """Vectors like those that the policy has met."""
    evolved = isinstance(policy.actor, Recurrent)
    mean, std = (policy.params.stats.mean, jnp.sqrt(policy.params.stats.variance)) if evolved else policy.scaling[:2]
    obs = mean + 1.5 * std * jax.random.normal(key, (_STEPS, np.size(mean)))
    obs = policy.history.without(obs, jnp) if isinstance(policy.history, Recent) else obs[:, : policy.obs_dim]
    for part, at in observed(policy).places().items():
        if part.is_bytes or part.options or part.is_grid:
            least, most = part.options or (0, int(part.top))
            obs = obs.at[:, at].set(jax.random.randint(key, (_STEPS, part.size), least, most + 1))
    return obs


def _probe(policy: Any) -> tuple[Arrays, Arrays]:
    """Inputs, and what the policy makes of them, over some steps of a few episodes."""
    spec, actor = observed(policy), policy.actor

    def step(carry: Any, given: tuple[jax.Array, jax.Array]) -> tuple[Any, tuple[Arrays, Arrays]]:
        time, obs = given
        action, after = policy(obs, carry)
        inputs, outputs = spec.unflatten(obs), dict(zip(action_names(policy), _arrays(policy, action), strict=True))
        if isinstance(actor, Recurrent | Remembering) or policy.history:
            inputs["carry"], outputs["next_carry"] = jnp.where(time > 0, _flat(carry), 0), _flat(after)
        if isinstance(actor, Recurrent) and actor.discrete:
            seen, memory = (policy.history.stacked(carry[0], obs), carry[1]) if policy.history else (obs, carry)
            outputs["logits"] = actor.outputs(policy.params, seen, memory)[0]
            inputs["noise"] = jax.random.gumbel(jax.random.split(memory.key)[0], outputs["logits"].shape)
        return after, (inputs, outputs)

    def episode(key: jax.Array) -> tuple[Arrays, Arrays]:
        turns = jnp.arange(_STEPS), _observations(policy, jax.random.fold_in(key, 1))
        return jax.lax.scan(step, policy.reset(key), turns)[1]

    lanes = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(1), _LANES))
    return jax.tree.map(lambda array: np.asarray(array).reshape(-1, *array.shape[2:]), lanes)


def largest_error(policy: Any, form: Portable, run: Callable[[Arrays], Any]) -> float:
    """Of `run` against the policy, on a batch and on one row, relative to 1 + the value's size."""
    inputs, expected = _probe(policy)
    errors = []
    for rows in (slice(None), slice(1)):
        results = run({name: inputs[name][rows].astype(row.dtype) for name, row in form.inputs.items()})
        for name, result in zip(form.outputs, results, strict=True):
            wanted = expected[name][rows]
            is_rounded = name.startswith("action") and bool(policy.action_dtype or policy.action_parts)
            errors.append(_error(np.asarray(result), wanted, is_rounded))
    return float(np.max(errors))


def _error(result: np.ndarray, wanted: np.ndarray, is_rounded: bool) -> float:
    """An amount that is rounded to a coarser type may, seldom, fall on the other side of a rounding."""
    if result.shape != wanted.shape:
        return np.inf
    errors = np.abs(result.astype(np.float64) - wanted) / (1 + np.abs(wanted.astype(np.float64)))
    return float(np.quantile(errors, 0.98, method="higher") if is_rounded else errors.max())
