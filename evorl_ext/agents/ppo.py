"""Proximal policy optimisation (Schulman et al. 2017, arXiv 1707.06347)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.agents.actor_critic import StandardizingAgent, Widths
from evorl_ext.agents.base import ANY_ACTIONS, Metrics, Needs
from evorl_ext.agents.declare import part, setting
from evorl_ext.agents.hyperparams import Hyperparams as BaseHyperparams
from evorl_ext.agents.hyperparams import hyperparam
from evorl_ext.agents.optim import Learner, Step, half_cosine
from evorl_ext.agents.passes import ActorPass, CriticPass
from evorl_ext.buffers.batch import unpacked
from evorl_ext.buffers.rollout import Rollout
from evorl_ext.errors import InputError
from evorl_ext.networks.distributions import gaussian_log_prob
from evorl_ext.networks.mlp import MLP, orthogonal
from evorl_ext.networks.network import Network, Variables
from evorl_ext.networks.normalize import Moments, ReturnStats
from evorl_ext.networks.softmaxes import entropy
from evorl_ext.trees import Tree, select, take

_LARGEST_RETURN = 10.0  # once rewards are scaled
_RETURN_MEMORY = 20_000.0  # steps of each environment


def actor_loss(ratio: jax.Array, advantage: jax.Array, clip: float) -> jax.Array:
    """The clipped surrogate objective, negated (Schulman et al. 2017).

        -mean min(ratio * A, clip(ratio, 1 - clip, 1 + clip) * A)

    Args:
        ratio: Each action's probability now, over its probability under the policy that acted.
        advantage: A, standardised over the minibatch.
        clip: How far from 1 a ratio may still pay.
    """
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage).mean()


def value_loss(value: jax.Array, target: jax.Array) -> jax.Array:
    """Half of V's squared error (Schulman et al. 2017).

        1/2 * mean (V(s) - target)^2

    Args:
        value: V(s) for each sample.
        target: The advantage plus V(s) as it was when the agent acted.
    """
    return 0.5 * jnp.mean((value - target) ** 2)


def advantages(rollout: Rollout, value: jax.Array, next_value: jax.Array, discount: Any, gae_lambda: Any) -> jax.Array:
    """Generalised advantage estimation. A time limit bootstraps, and no sum crosses an episode's end.

        delta = r + (1 - terminated) * discount * V(s') - V(s)
        A = delta + (1 - done) * discount * gae_lambda * A'

    Args:
        rollout: Gives the rewards and the flags.
        value: V(s), as (step, environment).
        next_value: V(s'), of the true final observation at an episode's end.
        discount: Of future rewards.
        gae_lambda: At 0, A is one step's delta; at 1, the whole return less V(s).
    """
    deltas = rollout.reward + discount * jnp.where(rollout.terminated, 0, next_value) - value
    decays = jnp.where(rollout.terminated | rollout.truncated, 0, discount * gae_lambda)

    def step_back(next_advantage: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        delta, decay = step
        advantage = delta + decay * next_advantage
        return advantage, advantage

    return jax.lax.scan(step_back, jnp.zeros_like(deltas[0]), (deltas, decays), reverse=True)[1]


class PPOState(NamedTuple):
    step: jax.Array  # gradient steps
    learner: Learner  # its params are "actor", with any encoder and memory; "critic"; and "log_std"
    returns: ReturnStats
    obs_stats: Moments | None


class Carry(NamedTuple):  # a row per environment
    hidden: jax.Array | None
    returns: jax.Array


class Samples(NamedTuple):
    """As (step, sequence, ...). With no memory, every sequence is one step."""

    obs: Any
    action: jax.Array
    restart: jax.Array  # the first step of an episode
    log_prob: jax.Array  # under the policy that acted
    advantage: jax.Array
    value_target: jax.Array


def _forget(hidden: jax.Array | None, done: jax.Array) -> jax.Array | None:
    """The memory, cleared where an episode has ended."""
    return None if hidden is None else jnp.where(done[:, None], 0, hidden)


def _ratio(log_prob: jax.Array, samples: Samples) -> jax.Array:
    return jnp.exp(jnp.minimum(log_prob - samples.log_prob, 20))  # the cap keeps it finite


def _gaussian_density(mean: jax.Array, log_std: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The action's log-density, and the entropy."""
    log_prob = gaussian_log_prob((action - mean) * jnp.exp(-log_std), log_std)
    return log_prob, -gaussian_log_prob(jnp.ones_like(log_std), log_std)


def minibatches(key: jax.Array, count: int, per_epoch: int, epochs: int) -> jax.Array:
    """A row of indices for each. Every run of `per_epoch` neighbours is dealt out at random to an epoch's rows.

    A full shuffle is a sort, which would take a quarter of a CPU's time.
    """
    size = count // per_epoch
    draws = jax.random.randint(key, (epochs, 1, size + 1), 0, count, jnp.int32)
    dealt = per_epoch * jnp.arange(size) + (jnp.arange(per_epoch)[:, None] + draws[..., 1:]) % per_epoch
    return ((dealt + draws[..., :1]) % count).reshape(-1, size)


@dataclass(frozen=True, kw_only=True)
class PPO(StandardizingAgent):
    """Proximal policy optimisation, online. A few epochs of clipped policy gradients on each fresh `Rollout`.

    It takes any kind of action. It has the settings of `BC`, and these.

    Attributes:
        critic: Your own Flax module, in place of the built-in V.
        memory: `gru` gives the actor and the critic a shared recurrent layer; `none` does not.
        memory_size: That layer's width.
        epochs: Passes over each rollout.
        batch_size: Steps in a minibatch. With memory, it is made of whole sequences.
        normalize_obs: Whether it standardises observations.
        obs_epsilon: What `normalize_obs` adds to each std.

    Examples:
        One choice out of three, in each of eight environments:

        >>> import jax
        >>> import numpy as np
        >>> from evorl_ext.agents import PPO
        >>> agent, hyperparams = PPO(obs_dim=4, action_dim=1, choices=(3,), hidden_sizes=(4,)), PPO.Hyperparams()
        >>> key, obs = jax.random.key(0), np.ones((8, 4))
        >>> state = jax.jit(agent.init)(key, hyperparams)
        >>> action, carry = jax.jit(agent.explore)(key, state, agent.init_carry(8), obs, hyperparams)
        >>> action.shape, action.dtype.name
        ((8,), 'int32')
    """

    name = "ppo"
    needs = Needs("rollout", ANY_ACTIONS)
    draws_mixed_choices = True

    hidden_sizes: Widths = setting((64, 64), "Widths of the hidden layers.", min_length=1)
    critic: Any = part(None, "Your own Flax module, in place of the built-in V.")
    memory: Literal["none", "gru"] = setting("none", "Whether the actor and the critic share a recurrent layer.")
    memory_size: int = setting(64, "That layer's width.", ge=1, le=10_000)
    epochs: int = setting(4, "Passes over each rollout.", ge=1, le=1000)
    batch_size: int = setting(256, "Steps in a minibatch. With memory, it is made of whole sequences.", ge=2)
    normalize_obs: bool = setting(True, "Standardise observations.")
    obs_epsilon: float = setting(1e-2, "What `normalize_obs` adds to each std.", gt=0)

    class Hyperparams(BaseHyperparams):
        discount: float = hyperparam(0.99, "The discount of future rewards.", ge=0, le=1)
        gae_lambda: float = hyperparam(0.95, "How far advantages trust later rewards over V.", ge=0, le=1)
        clip: float = hyperparam(0.2, "How far the ratio of new to old probability may pay.", gt=0)
        value_weight: float = hyperparam(0.5, "Weight of V's loss.", ge=0)
        entropy_weight: float = hyperparam(0.0, "Weight of the entropy bonus.", ge=0)
        lr: float = hyperparam(3e-4, "The first learning rate.", gt=0)
        lr_decay_steps: int | None = hyperparam(
            None, "Updates over which it falls to 0.", ge=1, run_length=True, ends_at=0
        )
        grad_clip: float | None = hyperparam(0.5, "Largest norm of the gradient.", gt=0, skips_work=True)
        scale_rewards: bool = hyperparam(True, "Divide rewards by the spread of recent returns.")

    @classmethod
    def updates_per_rollout(cls, settings: Mapping[str, Any], steps: int, num_envs: int) -> int:
        sequences = steps * num_envs if settings["memory"] == "none" else num_envs
        per_epoch = max(steps * num_envs // settings["batch_size"], 1)
        return settings["epochs"] * min(per_epoch, sequences)

    @property
    def hidden_state(self) -> int:
        return 0 if self.memory == "none" else self.memory_size

    @property
    def standardizes(self) -> bool:
        return self.normalize_obs and bool(self.measured.any())

    @cached_property
    def value_net(self) -> Network:
        """It reads the same features as the actor's perceptron, and then any privileged entries."""
        module = (
            MLP(self.hidden_sizes, 1, dtype=self.compute_dtype) if self.critic is None else self.as_linen(self.critic)
        )
        inputs = self.actor_net.body.inputs[0] + int(self.seen.entries(self.privileged).sum())
        return Network(module, (inputs,), tuned=not self.differentiable)

    def check_networks(self) -> None:
        super().check_networks()
        self.value_net.check("critic", {1: "a value"})
        for role, network in (("actor", self.actor_net), ("critic", self.value_net)):
            is_custom = getattr(self, role) is not None
            if is_custom and len(jax.eval_shape(network.init, jax.random.key(0))) > 1:
                raise InputError(f"{role} keeps batch statistics, which would spoil PPO's ratios. Use LayerNorm.")

    def init(self, key: jax.Array, hyperparams: Hyperparams) -> PPOState:
        keys = jax.random.split(key, 4)
        actor, critic = self.actor_net.init(keys[0])["params"], self.value_net.init(keys[1])["params"]
        params = {
            "actor": orthogonal(keys[2], actor, last_gain=0.01) if self.actor is None else actor,
            "critic": orthogonal(keys[3], critic, last_gain=1.0) if self.critic is None else critic,
        }
        if not self.choices:
            params["log_std"] = jnp.full(self.action_dim - len(self.mixed_choices), -0.5, jnp.float32)
        obs_stats = self.init_obs_stats()
        return PPOState(jnp.int32(0), self.optim.init({"params": params}), ReturnStats.empty(), obs_stats)

    def actor_variables(self, state: PPOState) -> Variables:
        return {"params": state.learner.variables["params"]["actor"]}

    def with_actor(self, state: PPOState, variables: Variables) -> PPOState:
        params = state.learner.variables["params"] | {"actor": variables["params"]}
        return state._replace(learner=state.learner._replace(variables={"params": params}))

    def init_carry(self, num_envs: int) -> Carry:
        hidden = jnp.zeros((num_envs, self.hidden_state), jnp.float32) if self.hidden_state else None
        return Carry(hidden, jnp.zeros(num_envs, jnp.float32))

    def explore(
        self, key: jax.Array, state: PPOState, carry: Carry, obs: jax.Array, hyperparams: Hyperparams
    ) -> tuple[jax.Array, Carry]:
        """A continuous action may lie past [-1, 1]: it is learned from as it is, and clipped for the environment."""
        params = state.learner.variables["params"]
        outputs, _, hidden = self.forward(params, state.obs_stats, obs, carry.hidden)
        if self.softmaxes:
            action = self.softmaxes.sample(key, outputs, obs)
        elif mixed := self.mixed:
            amount_key, choice_key = jax.random.split(key)
            mean, std = jnp.tanh(outputs[..., : mixed.amounts]), jnp.exp(params["log_std"])
            amounts = mean + std * jax.random.normal(amount_key, mean.shape, jnp.float32)
            action = mixed.joined(amounts, mixed.softmaxes.sample(choice_key, mixed.logits(outputs), obs))
        else:
            mean, std = self.squash(outputs), jnp.exp(params["log_std"])
            action = mean + std * jax.random.normal(key, outputs.shape, jnp.float32)
        return action, carry._replace(hidden=hidden)

    def observe(
        self, state: PPOState, carry: Carry, reward: jax.Array, done: jax.Array, hyperparams: Hyperparams
    ) -> tuple[PPOState, Carry]:
        returns = hyperparams.discount * carry.returns + reward
        hidden = _forget(carry.hidden, done)
        state = state._replace(returns=state.returns.add(returns, _RETURN_MEMORY))
        return state, Carry(hidden, jnp.where(done, 0, returns))

    def update(self, key: jax.Array, state: PPOState, batch: Any, hyperparams: Hyperparams) -> tuple[PPOState, Metrics]:
        """All the epochs on one `Rollout`, which this state gathered."""
        if not isinstance(batch, Rollout) or (self.hidden_state and batch.carry is None):
            raise InputError("PPO learns from a Rollout of its own latest steps, with the carry before the first.")
        rollout = self.checked(batch, hyperparams)
        first_hidden = rollout.carry.hidden if self.hidden_state else None
        acted = state
        if (old := state.obs_stats) is not None:
            state = state._replace(obs_stats=old.add_batch(unpacked(rollout.obs).reshape(-1, self.obs_dim)))
            # Values of raw readings would be targets of any size.
            acted = acted._replace(obs_stats=select(old.samples > 0, old, state.obs_stats))
        samples = self.samples(acted, rollout, first_hidden, hyperparams)
        if not self.hidden_state:
            samples = jax.tree.map(lambda leaf: leaf.reshape(1, rollout.reward.size, *leaf.shape[2:]), samples)

        def learn(state: PPOState, index: jax.Array) -> tuple[PPOState, Metrics]:
            def objective(variables: Variables) -> tuple[jax.Array, Variables, Metrics]:
                step_key = jax.random.fold_in(key, state.step + 1)
                minibatch, hidden = take(samples, (slice(None), index)), take(first_hidden, index)
                total, metrics = self.loss(variables["params"], step_key, state, minibatch, hidden, hyperparams)
                return total, {}, metrics

            lr = hyperparams.lr * half_cosine(state.step, hyperparams.lr_decay_steps)
            learner, _, metrics = self.optim.minimize(objective, state.learner, Step(lr, hyperparams.grad_clip))
            return state._replace(step=state.step + 1, learner=learner), metrics

        updates, count = self.updates_per_rollout(vars(self), *rollout.reward.shape), samples.advantage.shape[1]
        state, metrics = jax.lax.scan(learn, state, minibatches(key, count, updates // self.epochs, self.epochs))
        return state, jax.tree.map(jnp.mean, metrics)

    def forward(
        self, params: Tree, stats: Moments | None, obs: Any, hidden: jax.Array | None, restart: Any = None
    ) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        """The actor's outputs, V, and the memory. With `restart`, `obs` holds several steps."""
        actor, obs = {"params": params["actor"]}, self.standardized(stats, unpacked(obs))
        features, hidden = self.actor_net.features(actor, obs, hidden, restart)
        for_critic = features
        if self.privileged:
            for_critic = jnp.concatenate([features, obs[..., self.seen.entries(self.privileged)]], axis=-1)
        value = self.value_net.apply({"params": params["critic"]}, for_critic)[..., 0]
        return self.actor_net.body.apply(actor, features), value, hidden

    def density(self, params: Tree, outputs: jax.Array, obs: Any, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The action's log-density, and the policy's entropy."""
        if self.softmaxes:
            log_probs = self.softmaxes.log_probs(outputs, unpacked(obs))
            return self.softmaxes.taken(log_probs, action), entropy(log_probs)
        if (mixed := self.mixed) is None:
            return _gaussian_density(self.squash(outputs), params["log_std"], action)
        amounts, options = mixed.apart(action)
        log_prob, of_amounts = _gaussian_density(jnp.tanh(outputs[..., : mixed.amounts]), params["log_std"], amounts)
        log_probs = mixed.softmaxes.log_probs(mixed.logits(outputs), unpacked(obs))
        return log_prob + mixed.softmaxes.taken(log_probs, options), of_amounts + entropy(log_probs)

    def samples(self, state: PPOState, rollout: Rollout, hidden: jax.Array | None, hyperparams: Hyperparams) -> Samples:
        """The rollout with its log-densities, advantages and value targets, under the `state` that acted."""
        params, stats = state.learner.variables["params"], state.obs_stats
        done = rollout.terminated | rollout.truncated
        cut = jnp.asarray(rollout.truncated).at[-1].set(True)  # where the next row is not what followed

        def evaluate(hidden: jax.Array | None, inputs: tuple[Rollout, jax.Array, jax.Array]) -> tuple[Any, Any]:
            step, done, cut = inputs
            outputs, value, hidden = self.forward(params, stats, step.obs, hidden)
            final_value = self.when(cut.any(), lambda _: self.forward(params, stats, step.next_obs, hidden)[1], value)
            log_prob, _ = self.density(params, outputs, step.obs, step.action)
            return _forget(hidden, done), (log_prob, value, final_value)

        inputs = rollout._replace(carry=None), done, cut
        if hidden is None and not self.pixels:  # all steps at once, which for images would unpack too much
            _, (log_prob, value, final_value) = evaluate(None, inputs)
        else:
            _, (log_prob, value, final_value) = jax.lax.scan(evaluate, hidden, inputs)
        scale = jnp.where(hyperparams.scale_rewards, state.returns.scale(_LARGEST_RETURN), 1)
        scaled = rollout._replace(reward=rollout.reward / scale)
        next_value = jnp.where(cut, final_value, jnp.roll(value, -1, 0))
        advantage = advantages(scaled, value, next_value, hyperparams.discount, hyperparams.gae_lambda)
        restart = jnp.roll(done, 1, 0).at[0].set(False)
        return Samples(rollout.obs, rollout.action, restart, log_prob, advantage, advantage + value)

    def loss(
        self,
        params: Tree,
        key: jax.Array,
        state: PPOState,
        samples: Samples,
        hidden: jax.Array | None,
        hyperparams: Hyperparams,
    ) -> tuple[jax.Array, Metrics]:
        """actor_loss + value_weight * value_loss - entropy_weight * entropy, and its parts."""
        samples = samples._replace(obs=self.standardized(state.obs_stats, unpacked(samples.obs)))

        def heads(obs: jax.Array) -> tuple[jax.Array, jax.Array]:
            return self.forward(params, None, obs, hidden, samples.restart)[:2]

        outputs, value = heads(samples.obs)
        log_prob, entropies = self.density(params, outputs, samples.obs, samples.action)
        given = key, samples, state, {"params": params}
        of_actor = ActorPass(*given, lambda obs: self.noiseless(heads(obs)[0]), outputs, log_prob)
        of_critic = CriticPass(*given, lambda obs: heads(obs)[1], value, samples.value_target)
        metrics = {
            "actor_loss": self.actor_loss(of_actor, hyperparams),
            "critic_loss": self.critic_loss(of_critic, hyperparams),
            "entropy": entropies.mean(),
            "clipped": jnp.mean(jnp.abs(_ratio(log_prob, samples) - 1) > hyperparams.clip),
        }
        total = metrics["actor_loss"] + hyperparams.value_weight * metrics["critic_loss"]
        return total - hyperparams.entropy_weight * metrics["entropy"], metrics

    def actor_loss(self, forward: ActorPass, hyperparams: Any) -> jax.Array:
        """What the actor descends. A subclass can add a term to it."""
        advantage = forward.batch.advantage
        advantage = (advantage - advantage.mean()) * jax.lax.rsqrt(advantage.var() + 1e-16)
        return actor_loss(_ratio(forward.log_prob, forward.batch), advantage, hyperparams.clip)

    def critic_loss(self, forward: CriticPass, hyperparams: Any) -> jax.Array:
        """What V descends. A subclass can add a term to it."""
        return value_loss(forward.outputs, forward.target)
