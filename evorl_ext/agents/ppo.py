"""Proximal policy optimisation (Schulman et al. 2017, arXiv 1707.06347)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.agents.actor_critic import ActorAgent, Widths
from evorl_ext.agents.base import ANY_ACTIONS, Metrics, Needs
from evorl_ext.agents.declare import part, setting
from evorl_ext.agents.hyperparams import Hyperparams as BaseHyperparams
from evorl_ext.agents.hyperparams import hyperparam
from evorl_ext.agents.optim import Learner, Step, half_cosine
from evorl_ext.buffers.batch import unpacked
from evorl_ext.buffers.rollout import Rollout
from evorl_ext.errors import InputError
from evorl_ext.networks.distributions import gaussian_log_prob
from evorl_ext.networks.mlp import MLP, orthogonal
from evorl_ext.networks.network import Network, Variables
from evorl_ext.networks.normalize import Moments, ReturnStats, Scaling
from evorl_ext.networks.policy import Policy
from evorl_ext.networks.softmaxes import entropy
from evorl_ext.trees import Tree, select, take

_LARGEST_RETURN = 10.0  # once rewards are scaled
_RETURN_MEMORY = 20_000.0  # steps of each environment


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


def advantages(rollout: Rollout, value: jax.Array, next_value: jax.Array, discount: Any, gae_lambda: Any) -> jax.Array:
    """Generalised advantage estimation. A time limit bootstraps, and no sum crosses an episode's end."""
    delta = rollout.reward + discount * jnp.where(rollout.terminated, 0, next_value) - value
    decay = jnp.where(rollout.terminated | rollout.truncated, 0, discount * gae_lambda)

    def back(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return (step[0] + step[1] * later,) * 2

    return jax.lax.scan(back, jnp.zeros_like(delta[0]), (delta, decay), reverse=True)[1]


def minibatches(key: jax.Array, count: int, each: int, epochs: int) -> jax.Array:
    """A row of indices for each. Every run of `each` neighbours is dealt out to an epoch's minibatches, at random.

    A full shuffle is a sort, which would take a quarter of a CPU's time.
    """
    size = count // each
    draws = jax.random.randint(key, (epochs, 1, size + 1), 0, count, jnp.int32)
    dealt = each * jnp.arange(size) + (jnp.arange(each)[:, None] + draws[..., 1:]) % each
    return ((dealt + draws[..., :1]) % count).reshape(-1, size)


@dataclass(frozen=True, kw_only=True)
class PPO(ActorAgent):
    """Online, for any actions: a few epochs of clipped policy gradients on each fresh `Rollout`."""

    name = "ppo"
    needs = Needs("rollout", ANY_ACTIONS)

    hidden_sizes: Widths = setting((64, 64), "Widths of the hidden layers.", min_length=1)
    critic: Any = part(None, "Your own Flax module, in place of the built-in V.")
    memory: Literal["none", "gru"] = setting("none", "Whether the actor and the critic share a recurrent layer.")
    memory_size: int = setting(64, "That layer's width.", ge=1, le=10_000)
    epochs: int = setting(4, "Passes over each rollout.", ge=1, le=1000)
    batch_size: int = setting(256, "Steps in a minibatch. With memory, it is made of whole sequences.", ge=2)
    normalize_obs: bool = setting(True, "Standardise observations.")
    obs_epsilon: float = setting(1e-2, "What `normalize_obs` adds to each std.", gt=0)

    class Hyperparams(BaseHyperparams):
        discount: float = hyperparam(0.99, "Discount, or in a config `discount_g`, for 1 - exp(-g).", ge=0, le=1)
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
        most = num_envs if settings["memory"] != "none" else steps * num_envs
        return settings["epochs"] * min(max(steps * num_envs // settings["batch_size"], 1), most)

    @property
    def hidden_state(self) -> int:
        return self.memory_size * (self.memory != "none")

    @property
    def standardizes(self) -> bool:
        return self.normalize_obs and bool(self.measured.any())

    @cached_property
    def value_net(self) -> Network:
        """It reads the same features as the actor's perceptron."""
        module = MLP(self.hidden_sizes, 1, dtype=self.dtype) if self.critic is None else self.critic
        return Network(module, self.actor_net.body.inputs, tuned=not self.differentiable)

    def check_networks(self) -> None:
        super().check_networks()
        self.value_net.check("critic", {1: "a value"})
        for role, own, network in (("actor", self.actor, self.actor_net), ("critic", self.critic, self.value_net)):
            if own is not None and len(jax.eval_shape(network.init, jax.random.key(0))) > 1:
                raise InputError(f"{role} keeps batch statistics, which would spoil PPO's ratios. Use LayerNorm.")

    def init(self, key: jax.Array, hyperparams: Hyperparams) -> PPOState:
        keys = jax.random.split(key, 4)
        actor, critic = self.actor_net.init(keys[0])["params"], self.value_net.init(keys[1])["params"]
        params = {
            "actor": orthogonal(keys[2], actor, last_gain=0.01) if self.actor is None else actor,
            "critic": orthogonal(keys[3], critic, last_gain=1.0) if self.critic is None else critic,
        } | ({} if self.choices else {"log_std": jnp.full(self.action_dim, -0.5, jnp.float32)})
        obs_stats = Moments.empty((self.obs_dim,)) if self.standardizes else None
        return PPOState(jnp.int32(0), self.optim.init({"params": params}), ReturnStats.empty(), obs_stats)

    def actor_variables(self, state: PPOState) -> Variables:
        return {"params": state.learner.variables["params"]["actor"]}

    def with_actor(self, state: PPOState, variables: Variables) -> PPOState:
        params = state.learner.variables["params"] | {"actor": variables["params"]}
        return state._replace(learner=state.learner._replace(variables={"params": params}))

    def policy(self, state: PPOState, scaling: Scaling | None = None) -> Policy:
        return super().policy(state, self.standardizing(scaling, state.obs_stats, self.obs_epsilon))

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
            action = self.softmaxes.best(outputs + jax.random.gumbel(key, outputs.shape, jnp.float32), obs)
        else:
            action = self.squash(outputs) + jnp.exp(params["log_std"]) * jax.random.normal(key, outputs.shape, "f")
        return action, carry._replace(hidden=hidden)

    def observe(
        self, state: PPOState, carry: Carry, reward: jax.Array, done: jax.Array, hyperparams: Hyperparams
    ) -> tuple[PPOState, Carry]:
        returns = hyperparams.discount * carry.returns + reward
        hidden = None if carry.hidden is None else jnp.where(done[:, None], 0, carry.hidden)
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
            samples = jax.tree.map(lambda own: own.reshape(1, rollout.reward.size, *own.shape[2:]), samples)

        def learn(state: PPOState, index: jax.Array) -> tuple[PPOState, Metrics]:
            def loss(variables: Variables) -> tuple[jax.Array, Variables, Metrics]:
                chosen = take(samples, (slice(None), index)), take(first_hidden, index)
                total, metrics = self.loss(variables["params"], state.obs_stats, *chosen, hyperparams)
                return total, {}, metrics

            lr = hyperparams.lr * half_cosine(state.step, hyperparams.lr_decay_steps)
            learner, _, metrics = self.optim.minimize(loss, state.learner, Step(lr, hyperparams.grad_clip))
            return state._replace(step=state.step + 1, learner=learner), metrics

        updates, count = self.updates_per_rollout(vars(self), *rollout.reward.shape), samples.advantage.shape[1]
        state, metrics = jax.lax.scan(learn, state, minibatches(key, count, updates // self.epochs, self.epochs))
        return state, jax.tree.map(jnp.mean, metrics)

    def forward(
        self, params: Tree, stats: Moments | None, obs: Any, hidden: jax.Array | None, restart: Any = None
    ) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        """The actor's outputs, V, and the memory. With `restart`, `obs` holds several steps."""
        actor, obs = {"params": params["actor"]}, self.standardized(stats, unpacked(obs), self.obs_epsilon)
        features, hidden = self.actor_net.features(actor, obs, hidden, restart)
        value = self.value_net.apply({"params": params["critic"]}, features)[..., 0]
        return self.actor_net.body.apply(actor, features), value, hidden

    def density(self, params: Tree, outputs: jax.Array, obs: Any, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The action's log-density, and the policy's entropy."""
        if self.softmaxes:
            log_probs = self.softmaxes.log_probs(outputs, unpacked(obs))
            return self.softmaxes.taken(log_probs, action), entropy(log_probs)
        log_std = params["log_std"]
        log_prob = gaussian_log_prob((action - self.squash(outputs)) * jnp.exp(-log_std), log_std)
        return log_prob, -gaussian_log_prob(jnp.ones_like(log_std), log_std)

    def samples(self, state: PPOState, rollout: Rollout, hidden: jax.Array | None, hyperparams: Hyperparams) -> Samples:
        params, stats = state.learner.variables["params"], state.obs_stats
        done = rollout.terminated | rollout.truncated
        cut = jnp.asarray(rollout.truncated).at[-1].set(True)  # where the next row is not what followed

        def step(hidden: jax.Array | None, turn: tuple[Rollout, jax.Array, jax.Array]) -> tuple[Any, Any]:
            own, done, cut = turn
            outputs, value, hidden = self.forward(params, stats, own.obs, hidden)
            final = self.when(cut.any(), lambda _: self.forward(params, stats, own.next_obs, hidden)[1], value)
            log_prob, _ = self.density(params, outputs, own.obs, own.action)
            return None if hidden is None else jnp.where(done[:, None], 0, hidden), (log_prob, value, final)

        turns = rollout._replace(carry=None), done, cut
        if hidden is None and not self.pixels:  # images would all be unpacked at once
            log_prob, value, final = step(None, turns)[1]
        else:
            log_prob, value, final = jax.lax.scan(step, hidden, turns)[1]
        scale = jnp.where(hyperparams.scale_rewards, state.returns.scale(_LARGEST_RETURN), 1)
        scaled, next_value = (
            rollout._replace(reward=rollout.reward / scale),
            jnp.where(cut, final, jnp.roll(value, -1, 0)),
        )
        advantage = advantages(scaled, value, next_value, hyperparams.discount, hyperparams.gae_lambda)
        restart = jnp.roll(done, 1, 0).at[0].set(False)
        return Samples(rollout.obs, rollout.action, restart, log_prob, advantage, advantage + value)

    def loss(
        self, params: Tree, stats: Moments | None, samples: Samples, hidden: jax.Array | None, hyperparams: Hyperparams
    ) -> tuple[jax.Array, Metrics]:
        outputs, value, _ = self.forward(params, stats, samples.obs, hidden, samples.restart)
        log_prob, spread = self.density(params, outputs, samples.obs, samples.action)
        ratio, clip = jnp.exp(jnp.minimum(log_prob - samples.log_prob, 20)), hyperparams.clip
        advantage = (samples.advantage - samples.advantage.mean()) * jax.lax.rsqrt(samples.advantage.var() + 1e-16)
        actor_loss = -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage).mean()
        critic_loss, spread = 0.5 * jnp.mean((value - samples.value_target) ** 2), spread.mean()
        metrics = {"actor_loss": actor_loss, "critic_loss": critic_loss, "entropy": spread}
        metrics["clipped"] = jnp.mean(jnp.abs(ratio - 1) > clip)
        return actor_loss + hyperparams.value_weight * critic_loss - hyperparams.entropy_weight * spread, metrics
