"""SAC with a categorical critic (FlashSAC: Kim et al. 2026, arXiv 2604.04539)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from evorl_ext.agents.actor_critic import ActorCriticHyperparams, StandardizingAgent, Widths
from evorl_ext.agents.base import ANY_ACTIONS, Metrics, Needs
from evorl_ext.agents.declare import ReadIf, part, setting
from evorl_ext.agents.hyperparams import given_or, hyperparam, is_given, is_off
from evorl_ext.agents.optim import Learner, Optimizer, Step, is_due, polyak, shrink_and_perturb, warmup_cosine
from evorl_ext.agents.passes import ActorPass, CriticPass
from evorl_ext.agents.sac_actions import EveryAction, Factored, Head, OneSample
from evorl_ext.backend.layers import weighted_sum
from evorl_ext.buffers.batch import Batch
from evorl_ext.errors import InputError
from evorl_ext.networks.distributions import HeldNoise
from evorl_ext.networks.flash import Flash
from evorl_ext.networks.heads import Backup, CategoricalHead, ScalarHead, shifted_rows
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.network import Network, Twins, Variables, WithStats, train_jointly
from evorl_ext.networks.normalize import Moments, ReturnStats, damped

_OBS_MEMORY = 1000  # batches
_INITIAL_LOG_ALPHA = math.log(0.01)
_LEAST_SHOWN = 0.1  # of a value. With a discount near 1, learning never gets further than that allows
_LEAST_DISCOUNTING = 1e-3  # of a step, so that a steady reward's value is finite
_BASE_WEIGHT = 0.1  # of the pay for not falling. Above 0, so that falling never becomes a gain
_MOST_NOVELTY = 4.0  # so that one outlier does not outweigh a batch


def critic_loss(logits: jax.Array, target: jax.Array) -> jax.Array:
    """The cross-entropy of categorical critics, averaged over both (Kim et al. 2026).

        -mean sum_z target(z) * log softmax(logits)(z)

    Args:
        logits: For the action that was taken, as (critic, sample, atom).
        target: The backed-up distribution, as (sample, atom). Each row sums to 1.
    """
    shifted = shifted_rows(logits)
    weighted = (shifted.reshape(logits.shape) * target).reshape(shifted.shape)
    return jnp.mean(jnp.log(weighted_sum(jnp.exp(shifted))) - weighted_sum(weighted))


def scalar_critic_loss(q: jax.Array, target: jax.Array) -> jax.Array:
    """The squared error of plain Q heads, averaged over both.

        mean (Q_i(s, a) - y)^2

    Args:
        q: As (critic, sample, 1).
        target: y = r + (1 - terminated) * discount * (Q(s', a') - alpha * log pi(a' | s')), as (sample, 1).
    """
    return jnp.mean((q - target) ** 2)


def actor_loss(log_prob: jax.Array, q: jax.Array, alpha: jax.Array) -> jax.Array:
    """Climb Q, with a bonus for entropy (Kim et al. 2026).

        mean E_a[alpha * log pi(a | s) - Q(s, a)]

    Args:
        log_prob: Of one drawn action for each sample, or of every discrete action as (sample, action).
        q: The values of the same actions.
        alpha: The temperature.
    """
    return _policy_mean(alpha * log_prob - q, log_prob)


def temperature_loss(log_alpha: jax.Array, excess_entropy: jax.Array) -> jax.Array:
    """Lowers alpha while the policy has more entropy than its target, and else raises it (Kim et al. 2026).

        alpha * (entropy - target entropy)

    Args:
        log_alpha: The log of the temperature, which is what is learned.
        excess_entropy: The entropy less its target, held fixed.
    """
    return jnp.exp(log_alpha) * excess_entropy


def _policy_mean(values: jax.Array, log_prob: jax.Array) -> jax.Array:
    """Over the batch and the policy. A drawn action stands for the policy; discrete ones are weighted exactly."""
    if log_prob.ndim > 1:
        values = jnp.sum(jnp.exp(log_prob) * values, axis=-1)
    return values.mean()


def novelty(reached: jax.Array) -> jax.Array:
    """A reward for reaching states unlike those seen (Liu and Abbeel 2021, arXiv 2103.04551).

    It is each row's distance from the nearest other, as a share of the mean one, and centred.
    A batch is a sample of all that has been seen, so nothing need be counted or stored.
    A mean of 0 gives no reason to end an episode, nor to draw it out.
    """
    rows = (reached - reached.mean(axis=0)) / (reached.std(axis=0) + 1e-3)
    sizes = jnp.sum(rows**2, axis=1)
    squares = sizes[:, None] + sizes - 2 * jnp.matmul(rows, rows.T, precision="highest")
    nearest = jnp.where(jnp.eye(len(rows), dtype=bool), squares.max(), squares).min(axis=1)
    distance = jnp.log1p(jnp.sqrt(jnp.maximum(nearest, 0)))
    share = jnp.minimum(distance / (distance.mean() + 1e-6), _MOST_NOVELTY)
    return share - share.mean()


def learns_alpha(learn_alpha: Any, log_alpha: Any) -> Any:
    """Unless `learn_alpha` says, the temperature is learned where `log_alpha` is unset."""
    return given_or(learn_alpha, jnp.logical_not(is_given(log_alpha)))


class SACState(NamedTuple):
    step: jax.Array
    actor: Learner
    critics: Learner
    critic_targets: Variables
    log_alpha: Learner
    returns: ReturnStats
    obs_stats: Moments | None  # of recent batches, where observations are normalised


class Carry(NamedTuple):  # an entry per environment
    held: HeldNoise
    returns: jax.Array


@dataclass(frozen=True, kw_only=True)
class SAC(StandardizingAgent):
    """Soft actor-critic, online. A tanh-Gaussian or softmax actor, and two critics of the distribution of returns.

    It has the settings of `BC`, and these.

    Attributes:
        actor_hidden_sizes: The actor's widths; None is `hidden_sizes`, or half of them with `flash`.
        network: `mlp` for Dense, LayerNorm and ReLU layers, or `flash` for residual blocks.
        normalize_weights: Whether it keeps each hidden unit's incoming weights at norm 1; `flash` always does.
        normalize_obs: Whether it standardises observations; `flash` always does.
        obs_epsilon: What `normalize_obs` adds to each std.
        critic: `categorical`, `scalar` for a plain Q head, or your own Flax module of either kind.
        num_bins: Atoms of the categorical critic.
        num_critics: The lower of two guards against hopeful values; one is quicker.
        noise_repeat_max: Most steps for which exploration noise is held.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> from evorl_ext.agents import SAC
        >>> agent, hyperparams = SAC(obs_dim=3, action_dim=2, hidden_sizes=(4,)), SAC.Hyperparams(discount=0.98)
        >>> key, obs = jax.random.key(0), np.ones((8, 3))
        >>> state = jax.jit(agent.init)(key, hyperparams)
        >>> action, carry = jax.jit(agent.explore)(key, state, agent.init_carry(8), obs, hyperparams)
        >>> action.shape
        (8, 2)
    """

    name = "sac"
    needs = Needs("replay", ANY_ACTIONS)
    draws_mixed_choices = True

    hidden_sizes: Widths = setting((256, 256), "Widths of the hidden layers.", min_length=1)
    actor_hidden_sizes: Widths | None = setting(
        None, "The actor's widths; unset is `hidden_sizes`, or half of them with `flash`.", min_length=1
    )
    network: Literal["mlp", "flash"] = setting("mlp", "Dense, LayerNorm and ReLU layers, or residual blocks.")
    normalize_weights: bool = setting(False, "Keep each hidden unit's incoming weights at norm 1; `flash` always does.")
    normalize_obs: bool = setting(False, "Standardise observations; `flash` always does.")
    obs_epsilon: float = setting(1e-2, "What `normalize_obs` adds to each std.", gt=0)
    critic: Literal["categorical", "scalar"] | nn.Module = part(
        "categorical", "A distribution over atoms, a plain Q head, or your own Flax module of either kind."
    )
    num_bins: int = setting(101, "Atoms of the categorical critic.", ge=2)
    num_critics: int = setting(2, "The lower of two guards against hopeful values; one is quicker.", ge=1, le=2)
    noise_repeat_max: int = setting(16, "Most steps for which exploration noise is held.", ge=1)

    class Hyperparams(ActorCriticHyperparams):
        n_step: int = hyperparam(1, "Rewards that the buffer sums before bootstrapping.", ge=1)
        recency: float = hyperparam(
            0.0,
            "Favours new steps: with 1, half of a batch is from the buffer's newest quarter.",
            ge=0,
            skips_work=True,
        )
        hindsight: float = hyperparam(
            0.0,
            "In a task with goals, the share of a batch that gets a goal which was reached later.",
            ge=0,
            le=1,
            skips_work=True,
        )
        restart_keeps: float = hyperparam(
            0.5, "The share of its parent's weights that a member keeps when it starts again.", ge=0, le=1
        )
        v_min: float = hyperparam(-5.0, "The lowest atom.")
        v_max: float = hyperparam(5.0, "The highest atom.")
        scale_rewards: bool = hyperparam(True, "Divide rewards so that observed returns stay within `v_max`.")
        reward_memory: float = hyperparam(
            2000.0, "Steps of each environment in which that divisor forgets a return by a factor of e.", ge=2
        )
        time_limit: int | None = hyperparam(
            None, "An episode's most steps. If set, the reward scale leaves room for the value past that limit.", ge=1
        )
        tau: float = hyperparam(0.01, "Polyak rate.", ge=0, le=1)
        actor_period: int = hyperparam(2, "Updates per actor and temperature step.", ge=1)
        log_alpha: float | None = hyperparam(None, "Log of the temperature; unset starts at log 0.01.", le=80)
        learn_alpha: bool | None = hyperparam(None, "Learn the temperature; unset does unless `log_alpha` is set.")
        target_entropy: float | None = hyperparam(None, "The entropy to aim for; unset uses the next.")
        target_sigma: float = hyperparam(0.15, "Aim for the entropy of a Gaussian with this std.", ge=0)
        entropy_share: float = hyperparam(
            0.3, "Without `target_entropy`, aim for this share of the most there can be.", ge=0, le=1
        )
        twin_q: Literal["min", "mean"] = hyperparam("mean", "How the two critics are combined.")
        noise_stretch: int = hyperparam(1, "Multiplies the steps for which exploration noise is held.", ge=1)
        noise_floor: float = hyperparam(
            0.0, "Least std of exploration noise; logits are kept within its inverse.", ge=0
        )
        novelty: float = hyperparam(0.0, "A reward for rare states, as a share of `v_max`.", ge=0, skips_work=True)
        short_sight: float = hyperparam(
            0.0, "Shortens the discount's horizon by this share at first.", ge=0, lt=1, skips_work=True
        )
        explore_share: float | None = hyperparam(
            None, "The share of `decay_steps` over which the four above fade; unset never.", gt=0
        )
        base_reward: float = hyperparam(
            0.0,
            "Up to this much of a step's reward counts only a tenth, as pay for not falling.",
            ge=0,
            skips_work=True,
        )
        sparse_damping: float = hyperparam(
            0.0, "Quietens inputs that are mostly 0, such as contact forces; 3 suits those.", ge=0, skips_work=True
        )
        peak_lr: float = hyperparam(3e-4, "The learning rate after warm-up.", gt=0)
        init_lr: float | None = hyperparam(None, "The first learning rate; unset is `peak_lr`.", ge=0)
        end_lr: float | None = hyperparam(None, "The last learning rate; unset is half of `peak_lr`.", ge=0)
        warmup_steps: int = hyperparam(0, "Updates from `init_lr` to `peak_lr`.", ge=0)
        decay_steps: int | None = hyperparam(None, "Updates until `end_lr`.", ge=0, run_length=True, ends_at="end_lr")

        def learning_rate(self, step: jax.Array) -> jax.Array:
            """A linear warm-up, a half cosine, then flat. `step` counts from 0."""
            rates = given_or(self.init_lr, self.peak_lr), self.peak_lr, given_or(self.end_lr, self.peak_lr / 2)
            return warmup_cosine(step, *rates, self.warmup_steps, self.decay_steps)

        def exploring(self, step: jax.Array) -> jax.Array:
            """From 1 to 0. A score ignores how a member explores, so selection would never end it."""
            length = given_or(self.explore_share, jnp.inf) * jnp.maximum(given_or(self.decay_steps, jnp.inf), 1)
            return jnp.maximum(1 - step / length, 0)

        def discount_at(self, step: jax.Array) -> Any:
            """The horizon, 1 / (1 - discount), grows by equal factors to its full length."""
            if is_off(self.short_sight):
                return self.discount
            return jnp.maximum(1 - (1 - self.discount) / (1 - self.short_sight) ** self.exploring(step), 0)

        def without_base(self, reward: jax.Array, steps: Any = 1) -> jax.Array:
            """What it learns from. `reward` is the discounted sum over `steps`, and keeps its sign and its order."""
            if is_off(self.base_reward):
                return reward
            discount = jnp.minimum(self.discount, 1 - _LEAST_DISCOUNTING)
            base = self.base_reward * (1 - discount**steps) / (1 - discount)
            return reward - (1 - _BASE_WEIGHT) * jnp.clip(reward, 0, base)

        READ_IF: ClassVar[Mapping[str, ReadIf]] = {
            "v_min": ("the critic is categorical", lambda atoms: atoms > 0),
            "v_max": (
                "the critic is categorical, rewards are scaled or novelty is above 0",
                lambda atoms, scale_rewards, novelty: atoms > 0 or scale_rewards or novelty > 0,
            ),
            "reward_memory": ("scale_rewards is on", lambda scale_rewards: scale_rewards),
            "time_limit": ("scale_rewards is on", lambda scale_rewards: scale_rewards),
            "target_entropy": ("the temperature is learned", learns_alpha),
            "target_sigma": (
                "actions are continuous, the temperature is learned and target_entropy is unset",
                lambda choices, learn_alpha, log_alpha, target_entropy: (
                    not choices and learns_alpha(learn_alpha, log_alpha) and target_entropy is None
                ),
            ),
            "entropy_share": ("actions are discrete", lambda choices, mixed_choices: bool(choices or mixed_choices)),
            "twin_q": ("actions are discrete, with one choice", lambda choices: len(choices) == 1),
            "init_lr": ("warmup_steps is above 0", lambda warmup_steps: warmup_steps > 0),
        }

        @classmethod
        def check_values(cls, possible: Mapping[str, Any]) -> None:
            v_min, v_max = max(possible.get("v_min", [-math.inf])), min(possible.get("v_max", [math.inf]))
            if v_min >= v_max:
                raise InputError(f"v_min ({v_min:g}) must be below v_max ({v_max:g}).")
            if any(possible.get("scale_rewards", [])) and v_max <= 0:
                raise InputError("scale_rewards divides by v_max: raise v_max above 0, or turn it off.")
            if any(possible.get("novelty", [])) and v_max <= 0:
                raise InputError("novelty is a share of v_max: raise v_max above 0, or set novelty to 0.")

    def default_actor(self) -> nn.Module:
        sizes = self.hidden_sizes
        if self.network == "flash":
            sizes = tuple(math.ceil(size / 2) for size in sizes)
        (outputs,) = self.actions.actor_outputs
        return self._built_in(self.actor_hidden_sizes or sizes, outputs)

    def network_of(self, custom: Any, default: nn.Module, *inputs: int, unread: tuple[str, ...] = ()) -> Network:
        network = super().network_of(custom, default, *inputs, unread=unread)
        return replace(network, unit_weights=self.normalize_weights and custom is None)

    @cached_property
    def actions(self) -> OneSample | EveryAction | Factored:
        if self.mixed:
            return Factored(self.mixed.softmaxes, self.mixed)
        if self.softmaxes is None:
            return OneSample(self.action_dim)
        return EveryAction(self.softmaxes) if len(self.choices) == 1 else Factored(self.softmaxes)

    def critic_inputs(self, obs: jax.Array, action: Any) -> tuple[jax.Array, ...]:
        return obs, *self.actions.for_critics(action)

    @cached_property
    def critics(self) -> Twins:
        per_action = 1 if self.critic == "scalar" else self.num_bins
        default = self._built_in(self.hidden_sizes, self.actions.heads * per_action)
        custom = None if self.critic in ("categorical", "scalar") else self.critic
        return Twins(self.network_of(custom, default, self.obs_dim, *self.actions.critic_inputs), self.num_critics)

    @cached_property
    def atoms(self) -> int:
        """0 for a scalar critic. The width of a user's module says which kind it is."""
        actions = self.actions.heads
        each = " per action" if actions > 1 else ""
        widths = {actions: f"a value{each}", actions * self.num_bins: f"a logit for each of num_bins{each}"}
        is_categorical = self.critics.network.check("critic", widths) > actions
        return self.num_bins if is_categorical else 0

    @property
    def standardizes(self) -> bool:
        return self.normalize_obs and self.network == "mlp"

    def head(self, hyperparams: Hyperparams) -> Head:
        return CategoricalHead(hyperparams.v_min, hyperparams.v_max, self.atoms) if self.atoms else ScalarHead()

    def check_networks(self) -> None:
        self.actor_net.check("actor", self.actions.actor_outputs)
        _ = self.atoms  # counting them checks the critic

    def init(self, key: jax.Array, hyperparams: Hyperparams) -> SACState:
        actor_key, *critic_keys = jax.random.split(key, 3)
        actor, critics = self.actor_net.init(actor_key), self.critics.init(critic_keys[: self.num_critics])
        # Only a temperature that is learned starts from `log_alpha`. A fixed one is read from the hyperparameters.
        given = given_or(hyperparams.log_alpha, _INITIAL_LOG_ALPHA)
        first = jnp.where(given_or(hyperparams.learn_alpha, False), given, _INITIAL_LOG_ALPHA)
        log_alpha = Optimizer().init({"params": first.astype(jnp.float32)})
        obs_stats = self.init_obs_stats()
        learners = self.optim.init(actor), self.optim.init(critics)
        return SACState(jnp.int32(0), *learners, critics, log_alpha, ReturnStats.empty(), obs_stats)

    def shrunk(self, state: SACState, fresh: SACState, hyperparams: Hyperparams) -> SACState:
        """The normalisers stay, as the buffer does. Schedules and the temperature start again."""
        actor = shrink_and_perturb(state.actor.variables, fresh.actor, hyperparams.restart_keeps)
        critics = shrink_and_perturb(state.critics.variables, fresh.critics, hyperparams.restart_keeps)
        actor = actor._replace(variables=self.actor_net.constrain(actor.variables))
        critics = critics._replace(variables=self.critics.constrain(critics.variables))
        return SACState(fresh.step, actor, critics, critics.variables, fresh.log_alpha, state.returns, state.obs_stats)

    def init_carry(self, num_envs: int) -> Carry:
        return Carry(HeldNoise.empty(num_envs, self.outputs), jnp.zeros(num_envs, jnp.float32))

    def explore(
        self, key: jax.Array, state: SACState, carry: Carry, obs: jax.Array, hyperparams: Hyperparams
    ) -> tuple[jax.Array, Carry]:
        fade = hyperparams.exploring(state.step)
        held = carry.held.advance(key, self.noise_repeat_max, jnp.ceil(1 + fade * (hyperparams.noise_stretch - 1)))
        outputs = self.actor_net.apply(state.actor.variables, self.standardized(state.obs_stats, obs))
        return self.actions.explore(outputs, obs, held.noise, fade * hyperparams.noise_floor), carry._replace(held=held)

    def observe(
        self, state: SACState, carry: Carry, reward: jax.Array, done: jax.Array, hyperparams: Hyperparams
    ) -> tuple[SACState, Carry]:
        returns = hyperparams.discount_at(state.step) * carry.returns + hyperparams.without_base(reward)
        state = state._replace(returns=state.returns.add(returns, hyperparams.reward_memory))
        return state, carry._replace(returns=jnp.where(done, 0, returns))

    def update(
        self, key: jax.Array, state: SACState, batch: Batch, hyperparams: Hyperparams
    ) -> tuple[SACState, Metrics]:
        """Step the actor and the temperature on every `actor_period`-th update, and then the critics."""
        batch = self.checked(batch, hyperparams)
        if state.obs_stats is not None:
            seen = Moments.of(batch.obs)
            if not is_off(hyperparams.sparse_damping):
                seen = damped(seen, batch.obs, hyperparams.sparse_damping)
            stats = state.obs_stats.of_last(_OBS_MEMORY * len(batch.obs)).merge(seen)
            state = state._replace(obs_stats=stats)
            obs, next_obs = self.standardized(stats, batch.obs), self.standardized(stats, batch.next_obs)
            batch = batch._replace(obs=obs, next_obs=next_obs)
        if not is_off(hyperparams.hindsight):  # with other goals, rewards may be far above any that it was paid
            steady = batch.reward / jnp.maximum(1 - hyperparams.discount**batch.steps, _LEAST_DISCOUNTING)
            most = jnp.max(jnp.where(batch.terminated > 0, batch.reward, steady)) * (hyperparams.hindsight > 0)
            state = state._replace(returns=state.returns._replace(largest=jnp.maximum(state.returns.largest, most)))
        noise, next_noise = jax.random.normal(key, (2, len(batch.action), self.actions.size), jnp.float32)
        actor_key, target_key, critic_key = jax.random.split(jax.random.fold_in(key, 1), 3)
        lr = hyperparams.learning_rate(state.step)
        state, metrics = self.when(
            is_due(state.step + 1, hyperparams.actor_period),
            lambda carry: self._update_actor(actor_key, carry[0], batch, noise, lr, hyperparams),
            (state._replace(step=state.step + 1), dict.fromkeys(("actor_loss", "entropy"), jnp.float32(jnp.nan))),
        )

        outputs = self.actor_net.apply(state.actor.variables, batch.next_obs)
        action, log_prob = self.actions.candidates(outputs, batch.next_obs, next_noise)
        inputs, next_inputs = self.critic_inputs(batch.obs, batch.action), self.critic_inputs(batch.next_obs, action)
        outputs, target_statistics = train_jointly(self.critics, state.critic_targets, target_key, next_inputs, inputs)
        backup, head = self.backup(state, batch, log_prob, hyperparams), self.head(hyperparams)
        target, target_metrics = self.actions.target(head, outputs, backup, log_prob, hyperparams.twin_q)

        def objective(critics: Variables) -> WithStats:
            outputs, statistics = train_jointly(self.critics, critics, critic_key, inputs, next_inputs)
            taken = self.actions.taken(outputs, batch.action)
            value = partial(self.q_values, critics, hyperparams=hyperparams)
            return self.critic_loss(
                CriticPass(critic_key, batch, state, critics, value, taken, target), hyperparams
            ), statistics

        critics, loss = self.optim.minimize(objective, state.critics, hyperparams.critic_step(lr))
        critics = critics._replace(variables=self.critics.constrain(critics.variables))
        targets = polyak(state.critic_targets, critics.variables, hyperparams.tau) | target_statistics
        metrics = metrics | target_metrics | {"critic_loss": loss, "alpha": self.temperature(state, hyperparams)}
        return state._replace(critics=critics, critic_targets=targets), metrics

    def actor_loss(self, forward: ActorPass, hyperparams: Any) -> jax.Array:
        """What the actor descends. A subclass can add a term to it."""
        return actor_loss(forward.log_prob, forward.q, self.temperature(forward.state, hyperparams))

    def critic_loss(self, forward: CriticPass, hyperparams: Any) -> jax.Array:
        """What the critics descend. A subclass can add a term to it."""
        loss = critic_loss if self.atoms else scalar_critic_loss
        return loss(forward.outputs, forward.target)

    def reward_scale(self, state: SACState, hyperparams: Hyperparams) -> jax.Array:
        # The share of a steady reward's value that an episode shows: 0.63, for a discount of 0.999 and 1,000 steps.
        shown = jnp.maximum(1 - hyperparams.discount ** given_or(hyperparams.time_limit, 1), _LEAST_SHOWN)
        top = hyperparams.v_max * jnp.where(is_given(hyperparams.time_limit), shown, 1)
        return jnp.where(hyperparams.scale_rewards, state.returns.scale(top), 1)

    def temperature(self, state: SACState, hyperparams: Hyperparams) -> jax.Array:
        """Alpha, in the units of scaled rewards. A fixed one is given in the rewards' own."""
        fixed = jnp.exp(given_or(hyperparams.log_alpha, 0.0)) / self.reward_scale(state, hyperparams)
        is_fixed = is_given(hyperparams.log_alpha) & jnp.logical_not(given_or(hyperparams.learn_alpha, False))
        return jnp.where(is_fixed, fixed, jnp.exp(state.log_alpha.variables["params"]))

    def target_entropy(self, hyperparams: Hyperparams, obs: jax.Array | None = None) -> jax.Array:
        return given_or(hyperparams.target_entropy, self.actions.default_entropy(obs, hyperparams))

    def backup(self, state: SACState, batch: Batch, next_log_prob: jax.Array, hyperparams: Hyperparams) -> Backup:
        reward = hyperparams.without_base(batch.reward, batch.steps) / self.reward_scale(state, hyperparams)
        if not is_off(hyperparams.novelty):
            weight = hyperparams.novelty * hyperparams.exploring(state.step) * hyperparams.v_max
            reward += weight * (1 - hyperparams.discount**batch.steps) * novelty(batch.next_obs)
        # The few rewards in a batch's sum keep the full discount, which changes little.
        discount = (1 - batch.terminated) * hyperparams.discount_at(state.step) ** batch.steps
        return Backup(reward, discount, alpha_log_prob=self.temperature(state, hyperparams) * next_log_prob)

    def q_values(self, critics: Variables, obs: jax.Array, action: jax.Array, hyperparams: Hyperparams) -> jax.Array:
        """As (critic, sample)."""
        outputs = self.critics.apply(critics, *self.critic_inputs(obs, action))
        return self.head(hyperparams).q(self.actions.taken(outputs, action))

    def _update_actor(
        self, key: jax.Array, state: SACState, batch: Batch, noise: jax.Array, lr: jax.Array, hyperparams: Hyperparams
    ) -> tuple[SACState, Metrics]:
        def critics(action: Any) -> jax.Array:
            return self.critics.apply(state.critics.variables, *self.critic_inputs(batch.obs, action))

        def objective(actor: Variables) -> tuple[jax.Array, Variables, jax.Array]:
            outputs, statistics = train_jointly(self.actor_net, actor, key, (batch.obs,), (batch.next_obs,))
            action, log_prob = self.actions.candidates(outputs, batch.obs, noise)
            q = self.actions.q(self.head(hyperparams), critics, action, hyperparams.twin_q)
            forward = ActorPass(key, batch, state, actor, self.acting_with(actor), outputs, log_prob, q)
            loss = self.actor_loss(forward, hyperparams)
            return loss, statistics, -_policy_mean(log_prob, log_prob)

        actor, loss, entropy = self.optim.minimize(objective, state.actor, hyperparams.actor_step(lr))
        actor = actor._replace(variables=self.actor_net.constrain(actor.variables))

        excess = entropy - self.target_entropy(hyperparams, batch.obs)
        step = Step(lr * learns_alpha(hyperparams.learn_alpha, hyperparams.log_alpha))  # a rate of 0 if it is fixed
        log_alpha, _ = Optimizer().minimize(
            lambda variables: (temperature_loss(variables["params"], excess), {}), state.log_alpha, step
        )
        return state._replace(actor=actor, log_alpha=log_alpha), {"actor_loss": loss, "entropy": entropy}

    def _built_in(self, sizes: Widths, outputs: int) -> nn.Module:
        if self.network == "flash":
            return Flash.of_sizes(sizes, outputs, self.compute_dtype)
        return MLP(sizes, outputs, "before_relu", self.compute_dtype)
