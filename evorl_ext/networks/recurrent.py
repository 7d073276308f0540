"""The policy that neuroevolution evolves: running standardisation, one hidden layer, and an output."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Moments, to_bounds
from evorl_ext.trees import Tree

Kind = Literal["rnn", "gru", "mlp"]


class _Cell(nn.Module):
    kind: Kind
    size: int

    @nn.compact
    def __call__(self, hidden: jax.Array, x: jax.Array) -> jax.Array:
        def linear(name: str, value: jax.Array) -> jax.Array:
            width = 3 * self.size if self.kind == "gru" else self.size
            kernel = self.param(f"{name}_kernel", nn.initializers.zeros, (value.shape[-1], width), jnp.float32)
            return value @ kernel + self.param(f"{name}_bias", nn.initializers.zeros, (width,), jnp.float32)

        if self.kind == "mlp":
            return jnp.tanh(linear("input", x))
        if self.kind == "rnn":
            return jnp.tanh(linear("input", x) + linear("hidden", hidden))
        (x_reset, x_keep, x_new) = jnp.split(linear("input", x), 3, axis=-1)
        (h_reset, h_keep, h_new) = jnp.split(linear("hidden", hidden), 3, axis=-1)
        keep = nn.sigmoid(x_keep + h_keep)
        return keep * hidden + (1 - keep) * jnp.tanh(x_new + nn.sigmoid(x_reset + h_reset) * h_new)


class RecurrentNet(nn.Module):
    """All parameters start at zero."""

    kind: Kind
    hidden_size: int
    outputs: int

    @nn.compact
    def __call__(self, hidden: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        features = _Cell(self.kind, self.hidden_size, name="rnn")(hidden, x)
        y = nn.Dense(self.outputs, kernel_init=nn.initializers.zeros, name="head")(features)
        return hidden if self.kind == "mlp" else features, y

    @nn.nowrap
    def first_hidden(self) -> jax.Array:
        return jnp.zeros(0 if self.kind == "mlp" else self.hidden_size, jnp.float32)

    @nn.nowrap
    def create(self, inputs: int) -> Tree:
        return self.init(jax.random.key(0), self.first_hidden(), jnp.zeros(inputs, jnp.float32))["params"]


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
        hidden, y = self.network.apply({"params": self.params}, carry.hidden, stats.standardize(obs.ravel()))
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
