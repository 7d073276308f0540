"""The offline agents as one, so that members of a population can differ in their algorithm."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.agents.actor_critic import ActorAgent
from evorl_ext.agents.base import ANY_ACTIONS, Metrics, Needs
from evorl_ext.agents.bc import BC
from evorl_ext.agents.declare import declarations, part
from evorl_ext.agents.hyperparams import hyperparam
from evorl_ext.agents.iql import IQL
from evorl_ext.agents.rebrac import ReBRAC
from evorl_ext.buffers.batch import Batch
from evorl_ext.errors import InputError
from evorl_ext.networks.network import Variables
from evorl_ext.trees import Tree, select

_AGENTS: dict[str, Any] = {agent.name: agent for agent in (ReBRAC, IQL, BC)}
_LOSSES = ("actor_loss", "critic_loss", "value_loss")


class PortfolioState(NamedTuple):
    acting: jax.Array  # the index of the algorithm that was last updated
    states: dict[str, Tree]


@dataclass(frozen=True, kw_only=True)
class Portfolio(ActorAgent):
    """ReBRAC, IQL or cloning, as the hyperparameter `algorithm` says. Their actors have the same shape.

    It has the settings of `BC`, and this one.

    Attributes:
        critic: Your own Flax module, in place of each built-in critic.
    """

    name = "portfolio"
    needs = Needs("dataset", ANY_ACTIONS)

    critic: Any = part(None, "Your own Flax module, in place of each built-in critic.")

    class Hyperparams(ReBRAC.Hyperparams, IQL.Hyperparams, BC.Hyperparams):
        algorithm: Literal["rebrac", "iql", "bc"] = hyperparam("rebrac", "The agent that learns and acts.")

    @classmethod
    def in_effect(cls, values: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
        name = values["algorithm"]
        unread = declarations(cls.Hyperparams).keys() - declarations(_AGENTS[name].Hyperparams).keys() - {"algorithm"}
        return name, {key: value for key, value in values.items() if key not in unread}

    @cached_property
    def agents(self) -> dict[str, Any]:
        """Those that can take the task's actions, each with the settings that it has."""
        agents, settings = {}, {key: getattr(self, key) for key in declarations(type(self))}
        settings["actor_hidden_sizes"] = self.hidden_sizes
        for name, agent in _AGENTS.items():
            if not self.choices or "discrete" in agent.needs.actions:
                given = {key: settings[key] for key in declarations(agent) if key in settings}
                agents[name] = agent(self.obs_dim, self.action_dim, **given)
        return agents

    def check_search(self, possible: Mapping[str, Any]) -> None:
        if unfit := [name for name in possible["algorithm"] if name not in self.agents]:
            raise InputError(f"algorithm: {unfit[0]} needs continuous actions. Use {' or '.join(self.agents)}.")

    def check_networks(self) -> None:
        _ = self.agents  # each checks its own as it is made

    def init(self, key: jax.Array, hyperparams: Hyperparams) -> PortfolioState:
        if isinstance(hyperparams.algorithm, str):
            self.check_search({"algorithm": [hyperparams.algorithm]})
        states = {name: agent.init(key, hyperparams) for name, agent in self.agents.items()}
        return PortfolioState(_index(hyperparams), states)

    def update(
        self, key: jax.Array, state: PortfolioState, batch: Batch, hyperparams: Hyperparams
    ) -> tuple[PortfolioState, Metrics]:
        batch, states = self.checked(batch, hyperparams), dict(state.states)
        metrics = dict.fromkeys(_LOSSES, jnp.float32(jnp.nan))
        for name, agent in self.agents.items():

            def step(carry: tuple[Tree, Metrics], agent: Any = agent) -> tuple[Tree, Metrics]:
                updated, losses = agent.update(key, carry[0], batch, hyperparams)
                return updated, carry[1] | losses

            states[name], metrics = self.when(hyperparams.algorithm == name, step, (states[name], metrics))
        return PortfolioState(_index(hyperparams), states), metrics

    def explore(
        self, key: jax.Array, state: PortfolioState, carry: Any, obs: jax.Array, hyperparams: Hyperparams
    ) -> tuple[jax.Array, Any]:
        action = self.agents["bc"].act(key, state.states["bc"], obs)
        for name in sorted(self.agents.keys() - {"bc"}):
            explored, _ = self.agents[name].explore(key, state.states[name], carry, obs, hyperparams)
            action = jnp.where(hyperparams.algorithm == name, explored, action)
        return action, carry

    def with_actor(self, state: PortfolioState, variables: Variables) -> PortfolioState:
        states = {name: agent.with_actor(state.states[name], variables) for name, agent in self.agents.items()}
        return state._replace(states=states)

    def actor_variables(self, state: PortfolioState) -> Variables:
        actors = {name: agent.actor_variables(state.states[name]) for name, agent in self.agents.items()}
        (_, chosen), *others = actors.items()
        for name, other in others:
            chosen = select(state.acting == list(_AGENTS).index(name), other, chosen)
        return chosen


def _index(hyperparams: Portfolio.Hyperparams) -> jax.Array:
    return jnp.argmax(jnp.array([hyperparams.algorithm == name for name in _AGENTS])).astype(jnp.int32)
