"""What a run hands over: raw observation in, the environment's units out."""

from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.errors import InputError
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.normalize import Scaling, to_bounds
from evorl_ext.trees import Tree


class Policy(Protocol):
    """`carry = policy.reset(key)` starts an episode; `action, carry = policy(obs, carry)` acts."""

    def reset(self, key: jax.Array) -> Tree: ...

    def __call__(self, obs: ArrayLike, carry: Tree) -> tuple[jax.Array, Tree]: ...


def checked_obs(obs: ArrayLike, size: int) -> jax.Array:
    """The observation as float32. A wrong size would otherwise broadcast silently."""
    obs = jnp.asarray(obs, jnp.float32)
    if obs.shape[-1:] != (size,):
        raise InputError(f"This policy takes observations of size {size}, but got shape {obs.shape}.")
    return obs


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)  # hashed by identity, so that `jax.jit(policy)` works
class ActorPolicy:
    """A deterministic actor: tanh of the network's first outputs. It takes batches too."""

    network: MLP = field(metadata={"static": True})
    params: Tree = field(repr=False)
    scaling: Scaling

    def reset(self, key: jax.Array) -> tuple[()]:
        return ()

    @jax.jit
    def __call__(self, obs: ArrayLike, carry: Tree = ()) -> tuple[jax.Array, Tree]:
        scaling = self.scaling
        obs = scaling.to_agent(checked_obs(obs, jnp.size(scaling.obs_mean)))
        mean = self.network.run(self.params, obs)[..., : jnp.size(scaling.action_low)]
        return to_bounds(jnp.tanh(mean), scaling.action_low, scaling.action_high), carry

    def to_stored(self) -> tuple[dict[str, Any], Tree]:
        """The structure as JSON values, and the arrays."""
        net = self.network
        structure = {"hidden_sizes": list(net.hidden_sizes), "outputs": net.outputs, "norm": net.norm}
        return structure, {"params": self.params, "scaling": self.scaling._asdict()}

    @classmethod
    def from_stored(cls, structure: dict[str, Any], arrays: Tree) -> Self:
        network = MLP(tuple(structure["hidden_sizes"]), structure["outputs"], structure["norm"])
        return cls(network, arrays["params"], Scaling(**arrays["scaling"]))
