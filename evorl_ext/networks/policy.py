"""What a run hands over: raw observation in, the environment's units out."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.errors import InputError
from evorl_ext.networks.flash import Flash
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.normalize import Scaling, to_bounds
from evorl_ext.trees import Tree

Network = MLP | Flash


class Policy(Protocol):
    """`carry = policy.reset(key)` starts an episode; `action, carry = policy(obs, carry)` acts."""

    def reset(self, key: jax.Array) -> Tree: ...

    def __call__(self, obs: ArrayLike, carry: Tree) -> tuple[jax.Array, Tree]: ...


def obs_entries(obs: Any, keys: Sequence[str]) -> list[Any]:
    """A dict observation's arrays, in order. A key may be a path: `arm/angles`."""
    try:
        return [functools.reduce(operator.getitem, key.split("/"), obs) for key in keys]
    except KeyError as missing:
        raise InputError(f"The observation has no {missing}; it needs {', '.join(keys)}.") from None


def checked_obs(obs: Any, size: int, keys: Sequence[str] | None) -> jax.Array:
    """The observation as float32. A wrong size would otherwise broadcast silently."""
    if isinstance(obs, Mapping):
        if keys is None:
            raise InputError(f"This policy was trained on plain vectors of size {size}, not on a dict.")
        obs = jnp.concatenate([jnp.ravel(jnp.asarray(part)) for part in obs_entries(obs, keys)])
    obs = jnp.asarray(obs, jnp.float32)
    if obs.shape[-1:] != (size,):
        raise InputError(f"This policy takes observations of size {size}, but got shape {obs.shape}.")
    return obs


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)  # hashed by identity, so that `jax.jit(policy)` works
class ActorPolicy:
    """A deterministic actor: tanh of the network's first outputs. It takes a vector, a batch or one dict."""

    network: Network = field(metadata={"static": True})
    params: Tree = field(repr=False)
    scaling: Scaling
    obs_keys: tuple[str, ...] | None = field(default=None, metadata={"static": True})

    def reset(self, key: jax.Array) -> tuple[()]:
        return ()

    @jax.jit
    def __call__(self, obs: ArrayLike, carry: Tree = ()) -> tuple[jax.Array, Tree]:
        scaling = self.scaling
        obs = scaling.to_agent(checked_obs(obs, jnp.size(scaling.obs_mean), self.obs_keys))
        mean = self.network.predict(self.params, obs)[..., : jnp.size(scaling.action_low)]
        return to_bounds(jnp.tanh(mean), scaling.action_low, scaling.action_high), carry

    def to_stored(self) -> tuple[dict[str, Any], Tree]:
        """The structure as JSON values, and the arrays."""
        net = self.network
        structure: dict[str, Any] = {"outputs": net.outputs, "obs_keys": self.obs_keys and list(self.obs_keys)}
        if isinstance(net, Flash):
            structure |= {"network": "flash", "width": net.width, "blocks": net.blocks}
        else:
            structure |= {"network": "mlp", "hidden_sizes": list(net.hidden_sizes), "norm": net.norm}
        return structure, {"params": self.params, "scaling": self.scaling._asdict()}

    @classmethod
    def from_stored(cls, structure: dict[str, Any], arrays: Tree) -> Self:
        network: Network
        if structure["network"] == "flash":
            network = Flash(structure["width"], structure["blocks"], structure["outputs"])
        else:
            network = MLP(tuple(structure["hidden_sizes"]), structure["outputs"], structure["norm"])
        return cls(
            network,
            arrays["params"],
            Scaling(**arrays["scaling"]),
            structure["obs_keys"] and tuple(structure["obs_keys"]),
        )
