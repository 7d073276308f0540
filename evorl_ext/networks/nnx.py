"""Lets a module of Flax NNX stand wherever one of linen does.

An NNX module holds its weights, and a population needs them as arguments. So the module is built anew in each traced
call, and is given that member's variables. The weights that it was built with are compiled away.
"""

import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from flax import nnx

from evorl_ext.plugins import nnx_class_of


class Bridge(nn.Module):
    source: Any  # an NNX class, a `functools.partial` of one, or an instance
    sizes: tuple[tuple[str, int], ...] = ()  # for a constructor that asks for them

    def __hash__(self) -> int:
        return id(self.source)

    @property
    def call(self) -> Callable[..., Any]:
        """That of the NNX module, for its signature."""
        return nnx_class_of(self.source).__call__.__get__(self)

    @nn.compact
    def __call__(self, *inputs: jax.Array, train: bool = False, **modes: bool) -> Any:
        """`modes` are for the NNX module, under its own names."""
        width = sum(x.shape[-1] for x in inputs)
        module = self._built(jax.random.key(0), width)
        first = _variables(self._drawn(self.make_rng("params"), width)) if self.is_initializing() else {}
        held = {}
        for name, variable in _variables(module).items():
            collection = "params" if isinstance(variable, nnx.Param) else "batch_stats"
            held[name] = self.variable(collection, name, lambda name=name: first[name].get_value())
            variable.set_value(held[name].value)
        if train:
            for stream in _of_kind(module, nnx.RngKey).values():
                stream.set_value(self.make_rng("dropout"))
            module.train()
        else:
            module.eval()
        if "train" in inspect.signature(self.call).parameters:
            modes["train"] = train
        outputs = module(*inputs, **modes)
        if train and self.is_mutable_collection("batch_stats"):
            for name, variable in _variables(module).items():
                if not isinstance(variable, nnx.Param):
                    held[name].value = variable.get_value()
        return outputs

    def _built(self, key: jax.Array, width: int) -> Any:
        if isinstance(self.source, nnx.Module):
            return nnx.clone(self.source)
        offered = dict(self.sizes) | {"in_features": width, "rngs": nnx.Rngs(key)}
        asked = inspect.signature(nnx_class_of(self.source).__init__).parameters.keys() - getattr(
            self.source, "keywords", {}
        )
        return self.source(**{name: value for name, value in offered.items() if name in asked})

    def _drawn(self, key: jax.Array, width: int) -> Any:
        """An instance has forgotten its initialisers. Shuffling each matrix gives other weights of the same spread."""
        module = self._built(key, width)
        if isinstance(self.source, nnx.Module):
            for place, variable in enumerate(_of_kind(module, nnx.Param).values()):
                if (weights := variable.get_value()).ndim > 1:
                    shuffled = jax.random.permutation(jax.random.fold_in(key, place), weights.ravel())
                    variable.set_value(shuffled.reshape(weights.shape))
        return module


def _of_kind(module: Any, kind: type) -> dict[str, Any]:
    return {"_".join(map(str, path)): node for path, node in nnx.iter_graph(module) if isinstance(node, kind)}


def _variables(module: Any) -> dict[str, Any]:
    """Those that a member must keep."""
    return {
        name: variable
        for name, variable in _of_kind(module, nnx.Variable).items()
        if not isinstance(variable, nnx.RngState) and variable.get_value() is not None
    }
