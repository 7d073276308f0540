"""What the built-in agents share: an actor network, an optimiser, and the hyperparameters of their steps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from pydantic import PositiveInt

from evorl_ext.agents.base import Agent
from evorl_ext.agents.declare import part, setting
from evorl_ext.agents.hyperparams import Hyperparams, hyperparam
from evorl_ext.agents.optim import Optimizer, Step
from evorl_ext.errors import InputError
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.network import Network, Variables
from evorl_ext.networks.normalize import Moments, Scaling, spread
from evorl_ext.networks.policy import FeedForward, Policy, acting
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.networks.trunk import Trunk
from evorl_ext.spaces import ObsSpec
from evorl_ext.trees import Tree

Widths = tuple[PositiveInt, ...]
_SETTLED = 1e5  # the samples that inherited statistics weigh, at the least


@dataclass(frozen=True, kw_only=True)
class ActorAgent(Agent):
    """An agent whose policy is its actor network. Its state has an `actor`, with that network's `variables`."""

    actor: Any = part(None, "Your own Flax module, in place of the built-in actor.")
    optimizer: Callable[..., Any] = part(optax.adam, "Makes an optax optimiser from a learning rate; unset is Adam.")
    hidden_sizes: Widths = setting((256, 256, 256), "Widths of the hidden layers.", min_length=1)
    compute_dtype: Literal["float32", "bfloat16"] = setting(
        "float32", "Of the products between hidden layers in training. Weights and policies stay float32."
    )
    precision: Literal["default", "high", "highest", "bfloat16"] = setting(
        "default", "Of the networks' products in training, as JAX names it; `bfloat16` is that `compute_dtype`."
    )
    encoder: Literal["auto", "flat"] = setting(
        "auto", "`auto` convolves images and makes categories one-hot; `flat` reads every entry as an amount."
    )
    action_mask: str | None = setting(None, "The part of the observation that is above 0 for each legal action.")

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.softmaxes
        self.check_networks()
        self.optim.check()

    @cached_property
    def seen(self) -> ObsSpec:
        return super().seen.as_numbers() if self.encoder == "flat" else super().seen

    @cached_property
    def measured(self) -> np.ndarray:
        return self.seen.measured(but=self.action_mask)

    @cached_property
    def softmaxes(self) -> Softmaxes | None:
        return Softmaxes.of(self.choices, self.seen, self.action_mask)

    @property
    def outputs(self) -> int:
        """One for each continuous action, or for each option of the discrete ones."""
        return self.softmaxes.size if self.softmaxes else self.action_dim

    @property
    def dtype(self) -> str:
        return "bfloat16" if self.precision == "bfloat16" else self.compute_dtype

    @property
    def hidden_state(self) -> int:
        """The size of the actor's memory."""
        return 0

    def check_networks(self) -> None:
        self.actor_net.check("actor", {self.outputs: "a logit per option" if self.choices else "an output per action"})
        if abs(factor := self.actor_net.tanh_factor or 1) > 1 and not self.choices:
            raise InputError(f"actor ends in {factor:g} * tanh, and agents act in [-1, 1]. The policy adds the bounds.")

    def default_actor(self) -> nn.Module:
        return MLP(self.hidden_sizes, self.outputs, dtype=self.dtype)

    def network_of(self, own: Any, default: nn.Module, *inputs: int) -> Network:
        """A module of the user's is given the observation's vector as it is."""
        encodes = own is None and self.seen.needs_encoding
        spec = self.seen if encodes else ObsSpec.vector(self.obs_dim)
        trunk = Trunk(spec, self.hidden_state) if encodes or self.hidden_state else None
        precision = self.precision if self.precision in ("high", "highest") else None
        return Network(default if own is None else own, inputs, not self.differentiable, trunk, precision)

    @cached_property
    def actor_net(self) -> Network:
        return self.network_of(self.actor, self.default_actor(), self.obs_dim)

    @cached_property
    def optim(self) -> Optimizer:
        return Optimizer(self.optimizer)

    def squash(self, outputs: jax.Array) -> jax.Array:
        """The actor's outputs as actions."""
        return self._acting.squash(outputs)

    def policy(self, state: Tree, scaling: Scaling | None = None) -> Policy:
        return self._policy(self._acting, self.actor_variables(state), scaling)

    def standardized(self, stats: Moments | None, obs: jax.Array, epsilon: float) -> jax.Array:
        if stats is None:
            return obs
        mean, std = self._shift_and_scale(stats, epsilon)
        return (obs - mean) / std

    def standardizing(self, scaling: Scaling | None, stats: Moments | None, epsilon: float) -> Scaling | None:
        """`scaling`, followed by `standardized`."""
        return scaling if stats is None else self._or_unit(scaling).then(*self._shift_and_scale(stats, epsilon))

    def _shift_and_scale(self, stats: Moments, epsilon: float) -> tuple[jax.Array, jax.Array]:
        if self.measured.all():
            return stats.mean, spread(stats, epsilon)
        return jnp.where(self.measured, stats.mean, 0), jnp.where(self.measured, spread(stats, epsilon), 1)

    def actor_variables(self, state: Tree) -> Variables:
        return state.actor.variables

    def with_actor(self, state: Tree, variables: Variables) -> Tree:
        """The reverse of `actor_variables`."""
        return state._replace(actor=state.actor._replace(variables=variables))

    def with_policy(self, state: Tree, params: Tree, scaling: Scaling) -> Tree:
        if self.standardizes:
            std = jnp.maximum(scaling.obs_std - vars(self)["obs_epsilon"], 0)
            state = state._replace(
                obs_stats=Moments(jnp.maximum(state.obs_stats.samples, _SETTLED), scaling.obs_mean, std**2)
            )
        return self.with_actor(state, params)

    def act(self, key: jax.Array, state: Tree, obs: jax.Array) -> jax.Array:
        return self.policy(state)(obs)[0]

    @cached_property
    def _acting(self) -> FeedForward:
        return acting(self.actor_net.for_policy(), self.action_dim, self.softmaxes)


DATA_SHARE = "With both a dataset and a simulator, the dataset's share of a batch; unset is its share of all steps."
NEW_STEPS = "In a simulator, the rewards of new steps that are summed before bootstrapping."


class ActorCriticHyperparams(Hyperparams):
    discount: float = hyperparam(0.99, "Discount; a config can give it as `discount_g`, for 1 - exp(-g).", ge=0, le=1)
    data_share: float | None = hyperparam(0.5, DATA_SHARE, ge=0, le=1)
    actor_loss_weight: float = hyperparam(1.0, "Weight of the actor's loss.", ge=0)
    critic_loss_weight: float = hyperparam(1.0, "Weight of the critics' loss.", ge=0)
    loss_weighting: Literal["update", "loss"] = hyperparam(
        "update",
        "Whether a loss weight multiplies the optimiser's step or the loss.",
        read_if=(
            "a loss weight is not 1",
            lambda actor_loss_weight, critic_loss_weight: actor_loss_weight != 1 or critic_loss_weight != 1,
        ),
    )
    actor_grad_clip: float | None = hyperparam(None, "Largest norm of the actor's gradient.", gt=0, skips_work=True)
    critic_grad_clip: float | None = hyperparam(None, "Largest norm of a critic gradient.", gt=0, skips_work=True)

    def actor_step(self, lr: ArrayLike) -> Step:
        return self._weighted(Step(lr, self.actor_grad_clip), self.actor_loss_weight)

    def critic_step(self, lr: ArrayLike, l2: ArrayLike = 0) -> Step:
        return self._weighted(Step(lr, self.critic_grad_clip, l2), self.critic_loss_weight)

    def _weighted(self, step: Step, weight: ArrayLike) -> Step:
        on_loss = self.loss_weighting == "loss"
        return replace(step, lr=step.lr * jnp.where(on_loss, 1.0, weight), loss_weight=jnp.where(on_loss, weight, 1.0))
