"""The policy that neuroevolution evolves: running standardisation, one hidden layer, and an output."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Moments, to_bounds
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


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)  # hashed by identity, so that `jax.jit(policy)` works
class RecurrentPolicy:
    """Acts on one observation; `vmap` makes a batch. With no `bounds`, it samples a discrete action."""

    network: RecurrentNet = field(metadata={"static": True})
    params: Tree = field(repr=False)
    stats: Moments
    bounds: tuple[ArrayLike, ArrayLike] | None

    def for_loop(self) -> Self:
        """The same policy up to rounding, in a form that is faster over many steps and is not for storing."""
        return replace(self, params=_Joined.of(self.params)) if self.network.kind == "rnn" else self

    def reset(self, key: jax.Array) -> Memory:
        return Memory(self.network.first_hidden(), self.stats, key)

    def outputs(self, obs: ArrayLike, carry: Memory) -> tuple[jax.Array, Memory]:
        """The network's raw outputs."""
        obs = jnp.asarray(obs, jnp.float32)
        if obs.size != self.stats.mean.size:
            raise InputError(
                f"This policy takes one observation of size {self.stats.mean.size}, but got shape {obs.shape}. "
                "Leave out hidden entries, and use jax.vmap for a batch."
            )
        stats = carry.stats.add(obs.ravel())
        joined = isinstance(self.params, _Joined)
        step: Any = self.params.apply if joined else partial(self.network.apply, {"params": self.params})
        hidden, y = step(carry.hidden, stats.standardize(obs.ravel()))
        return jnp.asarray(y), Memory(hidden, stats, carry.key)

    @jax.jit
    def __call__(self, obs: ArrayLike, carry: Memory) -> tuple[jax.Array, Memory]:
        y, carry = self.outputs(obs, carry)
        if self.bounds is not None:
            return to_bounds(jnp.tanh(y), *self.bounds), carry
        key, next_key = jax.random.split(carry.key)
        return jax.random.categorical(key, y).astype(jnp.int32), carry._replace(key=next_key)

    def to_stored(self) -> tuple[dict[str, Any], Tree]:
        """The structure as JSON values, and the arrays."""
        net = self.network
        arrays = {"params": self.params, "stats": self.stats._asdict()}
        if self.bounds is not None:
            arrays["action_low"], arrays["action_high"] = self.bounds
        return {"kind": net.kind, "hidden_size": net.hidden_size, "outputs": net.outputs}, arrays

    @classmethod
    def from_stored(cls, structure: dict[str, Any], arrays: Tree) -> Self:
        bounds = (arrays["action_low"], arrays["action_high"]) if "action_low" in arrays else None
        return cls(RecurrentNet(**structure), arrays["params"], Moments(**arrays["stats"]), bounds)
