"""The policy that neuroevolution evolves: running standardisation, one hidden layer, and an output."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Moments, Scaling
from evorl_ext.networks.policy import NEEDS_A_CARRY, Policy
from evorl_ext.trees import Tree

Kind = Literal["rnn", "gru", "mlp"]
_FEW = 8  # inputs, up to which a written-out sum beats a product. Stored policies depend on it
_VECTOR = 8  # floats that a CPU multiplies at once


class _Linear(nn.Module):
    """Each member multiplies one vector, which a CPU does fastest along the rows of an (outputs, inputs) matrix."""

    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        bias = self.param("bias", nn.initializers.zeros, (self.outputs,), jnp.float32)
        if len(x) > _FEW:
            return self.param("rows", nn.initializers.zeros, (self.outputs, len(x)), jnp.float32) @ x + bias
        kernel = self.param("kernel", nn.initializers.zeros, (len(x), self.outputs), jnp.float32)
        return sum((x[i] * kernel[i] for i in range(len(x))), bias)


class RecurrentNet(nn.Module):
    """All parameters start at zero."""

    kind: Kind
    hidden_size: int
    outputs: int

    @nn.compact
    def __call__(self, hidden: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        width = 3 * self.hidden_size if self.kind == "gru" else self.hidden_size
        head, seen = _Linear(self.outputs, name="head"), _Linear(width, name="input")(x)
        if self.kind == "mlp":
            return hidden, head(jnp.tanh(seen))
        recalled = _Linear(width, name="hidden")(hidden)
        if self.kind == "rnn":
            hidden = jnp.tanh(seen + recalled)
        else:
            (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = jnp.split(seen, 3), jnp.split(recalled, 3)
            keep = nn.sigmoid(x_keep + h_keep)
            hidden = keep * hidden + (1 - keep) * jnp.tanh(x_new + nn.sigmoid(x_reset + h_reset) * h_new)
        return hidden, head(hidden)

    @nn.nowrap
    def first_hidden(self) -> jax.Array:
        return jnp.zeros(0 if self.kind == "mlp" else self.hidden_size, jnp.float32)

    @nn.nowrap
    def create(self, inputs: int) -> Tree:
        return self.init(jax.random.key(0), self.first_hidden(), jnp.zeros(inputs, jnp.float32))["params"]


class _Joined(NamedTuple):
    """An `rnn`'s parameters, with its layer as one matrix over (hidden, input, 1, padding)."""

    layer: jax.Array
    head: Tree

    @classmethod
    def of(cls, params: Tree) -> "_Joined":
        parts = [params[name] for name in ("hidden", "input")]
        columns = [part["rows"] if "rows" in part else part["kernel"].T for part in parts]
        layer = jnp.column_stack([*columns, parts[0]["bias"] + parts[1]["bias"]])
        return cls(jnp.pad(layer, ((0, 0), (0, -layer.shape[1] % _VECTOR))), params["head"])

    def apply(self, hidden: jax.Array, x: jax.Array) -> tuple[jax.Array, Any]:
        rest = np.eye(1, self.layer.shape[1] - len(hidden) - len(x), dtype=np.float32)[0]
        hidden = jnp.tanh(self.layer @ jnp.concatenate([hidden, x, rest]))
        return hidden, _Linear(len(self.head["bias"])).apply({"params": self.head}, hidden)


class Memory(NamedTuple):
    """A recurrent policy's carry."""

    hidden: jax.Array
    stats: Moments
    key: jax.Array


class Weights(NamedTuple):
    """A recurrent policy's parameters."""

    params: Tree
    stats: Moments  # of observations, from which each episode goes on


@dataclass(frozen=True)
class Recurrent:
    """Acts on one observation. A discrete action is sampled from the outputs' softmax."""

    network: RecurrentNet
    obs_dim: int
    discrete: bool
    batched: ClassVar[bool] = False

    @property
    def choices(self) -> tuple[int, ...]:
        return (self.network.outputs,) if self.discrete else ()

    def reset(self, params: Weights, key: jax.Array) -> Memory:
        return Memory(self.network.first_hidden(), params.stats, key)

    def outputs(self, weights: Weights, obs: jax.Array, carry: Memory) -> tuple[jax.Array, Memory]:
        """The network's raw outputs."""
        if not isinstance(carry, Memory):
            raise InputError(NEEDS_A_CARRY)
        params, stats = weights.params, carry.stats.add(obs)
        step: Any = params.apply if isinstance(params, _Joined) else partial(self.network.apply, {"params": params})
        with jax.default_matmul_precision("highest"):  # so that an accelerator acts as a CPU does
            hidden, y = step(carry.hidden, stats.standardize(obs))
        return jnp.asarray(y), Memory(hidden, stats, carry.key)

    def __call__(self, params: Weights, obs: jax.Array, carry: Memory) -> tuple[jax.Array, Memory]:
        y, carry = self.outputs(params, obs, carry)
        if not self.discrete:
            return jnp.tanh(y), carry
        key, noise = _draw(carry.key, len(y))
        return chosen(y, noise), carry._replace(key=key)


def _draw(key: jax.Array, choices: int) -> tuple[jax.Array, jax.Array]:
    key, next_key = jax.random.split(key)
    return next_key, jax.random.gumbel(key, (choices,), jnp.float32)


def noise_ahead(key: jax.Array, choices: int, steps: int) -> jax.Array:
    """What a discrete policy would draw in its next `steps`. A draw inside a loop of small steps is slow."""
    keys = jax.lax.scan(lambda key, _: (_draw(key, choices)[0], key), key, length=steps)[1]
    return jax.vmap(lambda key: _draw(key, choices)[1])(keys)


def chosen(outputs: jax.Array, noise: jax.Array) -> jax.Array:
    """A sample of the outputs' softmax, by Gumbel noise."""
    return jnp.argmax(outputs + noise).astype(jnp.int32)


def recurrent_policy(
    network: RecurrentNet, params: Tree, stats: Moments, bounds: tuple[ArrayLike, ArrayLike] | None
) -> Policy:
    """With no `bounds`, its actions are discrete."""
    actor = Recurrent(network, stats.mean.shape[-1], bounds is None)
    return Policy(actor, Weights(params, stats), Scaling() if bounds is None else Scaling(None, None, *bounds))


def for_loop(policy: Policy) -> Policy:
    """The same policy up to rounding, in a form that is faster over many steps and is not for storing."""
    assert isinstance(policy.actor, Recurrent)
    if policy.actor.network.kind != "rnn":
        return policy
    return replace(policy, params=policy.params._replace(params=_Joined.of(policy.params.params)))
