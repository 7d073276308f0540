"""What the built-in agents share: an actor network, an optimiser, and the hyperparameters of their steps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from pydantic import BeforeValidator, PositiveInt

from evorl_ext.agents.base import Agent
from evorl_ext.agents.declare import ReadIf, part, setting
from evorl_ext.agents.hyperparams import Hyperparams, hyperparam
from evorl_ext.agents.optim import Optimizer, Step
from evorl_ext.errors import InputError, suggest
from evorl_ext.networks.mixed import MixedActions
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.network import Network, Twins, Variables
from evorl_ext.networks.normalize import Moments, Scaling, spread
from evorl_ext.networks.policy import FeedForward, Policy, acting
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.networks.trunk import Trunk
from evorl_ext.plugins import nnx_class_of
from evorl_ext.spaces import ObsSpec
from evorl_ext.trees import Tree

Widths = tuple[PositiveInt, ...]
_INHERITED_SAMPLES = 1e5  # the least that inherited statistics weigh, so that the first batches do not replace them


def _refuse_bfloat16(precision: object) -> object:
    if precision == "bfloat16":
        raise ValueError("bfloat16 is not a precision. Set compute_dtype to bfloat16 instead")
    return precision


@dataclass(frozen=True, kw_only=True)
class ActorAgent(Agent):
    """An agent whose policy is its actor network. Its state has an `actor`, with that network's `variables`."""

    draws_mixed_choices: ClassVar[bool] = False  # otherwise it learns them as amounts, which are rounded

    actor: Any = part(None, "Your own Flax module, in place of the built-in actor.")
    optimizer: Callable[..., Any] = part(optax.adam, "Makes an optax optimiser from a learning rate; unset is Adam.")
    hidden_sizes: Widths = setting((256, 256, 256), "Widths of the hidden layers.", min_length=1)
    compute_dtype: Literal["float32", "bfloat16"] = setting(
        "float32", "Of the products between hidden layers in training. Weights and policies stay float32."
    )
    precision: Annotated[Literal["default", "high", "highest"], BeforeValidator(_refuse_bfloat16)] = setting(
        "default", "Of the networks' float32 products in training, as JAX names it."
    )
    encoder: Literal["auto", "flat"] = setting(
        "auto", "`auto` convolves images and makes categories one-hot; `flat` reads every entry as an amount."
    )
    action_mask: str | None = setting(None, "The part of the observation that is above 0 for each legal action.")
    privileged: tuple[str, ...] = setting((), "Parts of the observation that the critics read, and the actor does not.")

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.softmaxes  # making them checks `action_mask`
        self._check_privileged()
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

    @cached_property
    def mixed(self) -> MixedActions | None:
        return MixedActions.of(self.action_dim, self.mixed_choices) if self.draws_mixed_choices else None

    @property
    def outputs(self) -> int:
        """One for each amount, and for each option of the choices."""
        if self.mixed:
            return self.mixed.amounts + self.mixed.softmaxes.size
        return self.softmaxes.size if self.softmaxes else self.action_dim

    @property
    def hidden_state(self) -> int:
        """The size of the actor's memory."""
        return 0

    def check_networks(self) -> None:
        """Raise `InputError` if a module of the user's does not fit its role."""
        meaning = "a logit per option" if self.choices else "an output per action"
        self.actor_net.check("actor", {self.outputs: "the amounts, then the logits" if self.mixed else meaning})
        factor = self.actor_net.tanh_factor
        if factor is not None and abs(factor) > 1 and not self.choices:
            raise InputError(f"actor ends in {factor:g} * tanh, and agents act in [-1, 1]. The policy adds the bounds.")

    def _check_privileged(self) -> None:
        names, one_array = self.seen.names, "It is one array: make it a dict."
        for name in self.privileged:
            if name not in names:
                hint = suggest(name, names) if names else one_array
                raise InputError(f"agent.privileged: the observation has no '{name}'. {hint}")
        if self.action_mask in self.privileged:
            raise InputError(f"agent.privileged: a policy needs its mask, '{self.action_mask}'. Leave that out.")
        if self.privileged and not self.seen.without(self.privileged).parts:
            raise InputError("agent.privileged names every part of the observation. Leave the actor at least one.")

    def default_actor(self) -> nn.Module:
        return MLP(self.hidden_sizes, self.outputs, dtype=self.compute_dtype)

    def network_of(self, custom: Any, default: nn.Module, *inputs: int, unread: tuple[str, ...] = ()) -> Network:
        """The user's module `custom`, which is given the observation's vector as it is, or else `default`."""
        trunk = None
        if custom is None and self.seen.needs_encoding:
            trunk = Trunk(self.seen, self.hidden_state, unread)
        elif unread:
            trunk = Trunk(self.seen.as_numbers(), self.hidden_state, unread)
        elif self.hidden_state:
            trunk = Trunk(ObsSpec.vector(self.obs_dim), self.hidden_state)
        precision = None if self.precision == "default" else self.precision
        return Network(
            default if custom is None else self.as_linen(custom), inputs, not self.differentiable, trunk, precision
        )

    def as_linen(self, custom: Any) -> Any:
        if nnx_class_of(custom) is None:
            return custom
        from evorl_ext.networks.nnx import Bridge  # NNX is slow to import

        return Bridge(custom, (("obs_dim", self.obs_dim), ("action_dim", self.action_dim)))

    def twin_critics(self, custom: Any, default: nn.Module) -> Twins:
        """Two critics. They are given a continuous action, and have outputs for every discrete one."""
        inputs = (self.obs_dim,) if self.choices else (self.obs_dim, self.action_dim)
        return Twins(self.network_of(custom, default, *inputs))

    def critic_inputs(self, obs: jax.Array, action: Any) -> tuple[jax.Array, ...]:
        return (obs,) if self.choices else (obs, action)

    @cached_property
    def actor_net(self) -> Network:
        return self.network_of(self.actor, self.default_actor(), self.obs_dim, unread=self.privileged)

    @cached_property
    def optim(self) -> Optimizer:
        return Optimizer(self.optimizer)

    def squash(self, outputs: jax.Array) -> jax.Array:
        """The actor's outputs as actions."""
        return self._acting.squash(outputs)

    def noiseless(self, outputs: jax.Array) -> jax.Array:
        """The action that the actor's outputs stand for, in a form that a gradient passes: choices stay logits."""
        if self.mixed:
            return jnp.concatenate([jnp.tanh(outputs[..., : self.mixed.amounts]), self.mixed.logits(outputs)], axis=-1)
        return outputs if self.choices else self.squash(outputs)

    def acting_with(self, actor: Variables) -> Callable[[jax.Array], jax.Array]:
        return lambda obs: self.noiseless(self.actor_net.apply(actor, obs))

    def policy(self, state: Tree, scaling: Scaling | None = None) -> Policy:
        return self._policy(self._acting, self.actor_variables(state), scaling)

    def actor_variables(self, state: Tree) -> Variables:
        return state.actor.variables

    def with_actor(self, state: Tree, variables: Variables) -> Tree:
        """The reverse of `actor_variables`."""
        return state._replace(actor=state.actor._replace(variables=variables))

    def with_policy(self, state: Tree, params: Tree, scaling: Scaling) -> Tree:
        return self.with_actor(state, params)

    def act(self, key: jax.Array, state: Tree, obs: jax.Array) -> jax.Array:
        return self.policy(state)(obs)[0]

    @cached_property
    def _acting(self) -> FeedForward:
        return acting(self.actor_net.for_policy(), self.action_dim, self.softmaxes, self.mixed)


class StandardizingAgent(ActorAgent):
    """An online agent that can standardise observations. Its state has `obs_stats`, which is None if it does not."""

    obs_epsilon: float  # a setting of each subclass

    def init_obs_stats(self) -> Moments | None:
        return Moments.empty((self.obs_dim,)) if self.standardizes else None

    def standardized(self, stats: Moments | None, obs: jax.Array) -> jax.Array:
        if stats is None:
            return obs
        mean, std = self._shift_and_scale(stats)
        return (obs - mean) / std

    def policy(self, state: Tree, scaling: Scaling | None = None) -> Policy:
        if state.obs_stats is not None:
            scaling = self._or_unit(scaling).then(*self._shift_and_scale(state.obs_stats))
        return super().policy(state, scaling)

    def with_policy(self, state: Tree, params: Tree, scaling: Scaling) -> Tree:
        if self.standardizes:
            std = jnp.maximum(scaling.obs_std - self.obs_epsilon, 0)
            samples = jnp.maximum(state.obs_stats.samples, _INHERITED_SAMPLES)
            state = state._replace(obs_stats=Moments(samples, scaling.obs_mean, std**2))
        return self.with_actor(state, params)

    def _shift_and_scale(self, stats: Moments) -> tuple[jax.Array, jax.Array]:
        """Images, categories and masks are left as they are."""
        if self.measured.all():
            return stats.mean, spread(stats, self.obs_epsilon)
        return jnp.where(self.measured, stats.mean, 0), jnp.where(self.measured, spread(stats, self.obs_epsilon), 1)


DATA_SHARE = "With both a dataset and a simulator, the dataset's share of a batch; unset is its share of all steps."
NEW_STEPS = "In a simulator, the rewards of new steps that are summed before bootstrapping."


class ActorCriticHyperparams(Hyperparams):
    discount: float = hyperparam(0.99, "The discount of future rewards.", ge=0, le=1)
    data_share: float | None = hyperparam(0.5, DATA_SHARE, ge=0, le=1)
    actor_loss_weight: float = hyperparam(1.0, "Weight of the actor's loss.", ge=0)
    critic_loss_weight: float = hyperparam(1.0, "Weight of the critics' loss.", ge=0)
    loss_weighting: Literal["update", "loss"] = hyperparam(
        "update", "Whether a loss weight multiplies the optimiser's step or the loss."
    )
    actor_grad_clip: float | None = hyperparam(None, "Largest norm of the actor's gradient.", gt=0, skips_work=True)
    critic_grad_clip: float | None = hyperparam(None, "Largest norm of a critic gradient.", gt=0, skips_work=True)

    READ_IF: ClassVar[Mapping[str, ReadIf]] = {
        "loss_weighting": (
            "a loss weight is not 1",
            lambda actor_loss_weight, critic_loss_weight: actor_loss_weight != 1 or critic_loss_weight != 1,
        ),
    }

    def actor_step(self, lr: ArrayLike) -> Step:
        return self._weighted(Step(lr, self.actor_grad_clip), self.actor_loss_weight)

    def critic_step(self, lr: ArrayLike, l2: ArrayLike = 0) -> Step:
        return self._weighted(Step(lr, self.critic_grad_clip, l2), self.critic_loss_weight)

    def _weighted(self, step: Step, weight: ArrayLike) -> Step:
        # Adam cancels a factor on the loss, so by default the weight goes on the learning rate.
        on_loss = self.loss_weighting == "loss"
        return replace(step, lr=step.lr * jnp.where(on_loss, 1.0, weight), loss_weight=jnp.where(on_loss, weight, 1.0))
