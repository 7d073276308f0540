"""Any optax optimiser with a traced learning rate, and the other steps that agents take on their weights."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from evorl_ext.agents.hyperparams import given_or, is_given, is_off
from evorl_ext.errors import InputError
from evorl_ext.networks.network import Variables
from evorl_ext.trees import Tree

# Under Adam's root it changes no step, and makes the step's derivative finite where a gradient is 0.
_TINY = 1e-30


class Learner(NamedTuple):
    """A network's variables, with the optimiser's state for their `params`."""

    variables: Variables
    opt_state: optax.OptState


@dataclass(frozen=True)
class Step:
    """A gradient is multiplied by `loss_weight`, then clipped, and then gets `l2` times the parameters."""

    lr: Any
    max_norm: Any = None
    l2: Any = 0
    loss_weight: Any = 1.0


@dataclass(frozen=True)
class Optimizer:
    """An optax optimiser that is made anew for each step, so that its learning rate can be traced."""

    make: Callable[..., optax.GradientTransformation] = optax.adam

    def init(self, variables: Variables) -> Learner:
        return Learner(variables, self._at(jnp.float32(1)).init(variables["params"]))

    def minimize(
        self, loss: Callable[[Variables], tuple[Any, ...]], learner: Learner, step: Step, clip_each: bool = False
    ) -> tuple[Any, ...]:
        """One step on `loss(variables)`, which returns its value, the collections that changed, and anything else.

        This returns the new learner, the value, and the rest. `clip_each` clips each of twins by its own norm.
        """

        def of_params(params: Tree) -> tuple[jax.Array, Any]:
            value, *rest = loss(learner.variables | {"params": params})
            return value, rest

        params = learner.variables["params"]
        (value, (changed, *rest)), grads = jax.value_and_grad(of_params, has_aux=True)(params)
        grads = tuple(_clipped(twin, step) for twin in grads) if clip_each else _clipped(grads, step)
        if not is_off(step.l2):
            grads = jax.tree.map(lambda grad, param: grad + step.l2 * param, grads, params)
        updates, opt_state = self._at(step.lr).update(grads, learner.opt_state, params)
        variables = learner.variables | changed | {"params": optax.apply_updates(params, updates)}
        return Learner(variables, opt_state), value, *rest

    def check(self) -> None:
        """Raise `InputError` unless `make` is a function of the learning rate."""
        if hasattr(self.make, "update") or not callable(self.make):
            raise InputError(
                "optimizer must be a function of the learning rate, which is a hyperparameter: "
                "optax.adamw, or functools.partial(optax.adamw, weight_decay=0.1), but not optax.adamw(1e-3)."
            )

        def one_step(lr: jax.Array) -> Any:
            learner = self.init({"params": {"dense0": {"kernel": jnp.ones((2, 2)), "bias": jnp.ones(2)}}})
            return self.minimize(lambda v: (optax.tree.sum(v["params"]), {}), learner, Step(lr))

        arguments = inspect.signature(self.make).parameters
        if "learning_rate" not in arguments and not any(arg.default is arg.empty for arg in arguments.values()):
            raise InputError("optimizer must be a function of the learning rate, and this one takes none.")
        try:
            jaxpr = jax.make_jaxpr(one_step)(jax.ShapeDtypeStruct((), jnp.float32)).jaxpr
        except TypeError as error:
            raise InputError(f"optimizer cannot step from a gradient and a traced rate alone: {error}") from error
        except (ValueError, KeyError):  # as from a mask that is made for the real parameters
            return
        if not any(operand is jaxpr.invars[0] for eqn in jaxpr.eqns for operand in eqn.invars):
            raise InputError("optimizer ignores the learning rate that it is given, so no search could change it.")

    def _at(self, lr: ArrayLike) -> optax.GradientTransformation:
        arguments = inspect.signature(self.make).parameters
        extra = {"eps_root": _TINY} if "eps_root" in arguments and arguments["eps_root"].default == 0 else {}
        return self.make(learning_rate=lr, **extra) if "learning_rate" in arguments else self.make(lr, **extra)


def _clipped(grads: Tree, step: Step) -> Tree:
    factor = step.loss_weight
    if step.max_norm is not None:
        norm = factor * jnp.sqrt(optax.tree.norm(grads, squared=True) + _TINY) + 1e-6
        factor *= jnp.minimum(1.0, given_or(step.max_norm, norm) / norm)
    return jax.tree.map(lambda grad: factor * grad, grads)


def polyak(target: Tree, online: Tree, tau: ArrayLike) -> Tree:
    """(1 - tau) * target + tau * online. Leaves that are not floats are copied."""

    def mixed(old: jax.Array, new: jax.Array) -> jax.Array:
        return (tau * new + (1 - tau) * old).astype(new.dtype) if jnp.issubdtype(new.dtype, jnp.floating) else new

    return jax.tree.map(mixed, target, online)


def shrink_and_perturb(learned: Variables, fresh: Learner, keep: ArrayLike) -> Learner:
    """keep * learned + (1 - keep) * fresh weights, with a new optimiser (Ash and Adams 2020, arXiv 1910.08475)."""
    params = polyak(fresh.variables["params"], learned["params"], keep)
    return fresh._replace(variables=learned | {"params": params})


def half_cosine(step: ArrayLike, steps: Any) -> jax.Array:
    """Falls from 1 to 0 over `steps`, then stays there. Where `steps` is unset, it stays at 1."""
    progress = jnp.where(is_given(steps), step / jnp.maximum(given_or(steps, 1), 1), 0)
    return 0.5 * (1 + jnp.cos(jnp.pi * jnp.clip(progress, 0, 1)))


def warmup_cosine(step: jax.Array, first: Any, peak: Any, last: Any, warmup: Any, end: Any) -> jax.Array:
    """Rises to `peak` by step `warmup`, and falls to `last` by step `end`. Where `end` is unset, it stays at `peak`."""
    remaining = jnp.where(is_given(end), half_cosine(step - warmup, given_or(end, 0) - warmup), 1)
    rising = first + (peak - first) * step / jnp.maximum(warmup, 1)
    return jnp.where(step < warmup, rising, last + (peak - last) * remaining)


def is_due(step: jax.Array, period: ArrayLike) -> jax.Array:
    return step % jnp.asarray(period).astype(step.dtype) == 0


@jax.custom_vjp
def held(value: jax.Array) -> jax.Array:
    """A constant for the loss's own gradient. Unlike `stop_gradient`, a derivative of the whole update sees it."""
    return value


held.defvjp(lambda value: (value, None), lambda _, grad: (jnp.zeros_like(grad),))
