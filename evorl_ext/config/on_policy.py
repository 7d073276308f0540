"""A run whose agent learns from fresh rollouts of its own: its checks, and its trainer."""

from typing import Any, ClassVar, Self

from evorl_ext.agents import Agent
from evorl_ext.config.gathering import GatheringRunConfig
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.workflows.hosted import HostedOnPolicy
from evorl_ext.workflows.on_policy import OnPolicyTrainer
from evorl_ext.workflows.trainer import Typed


class OnPolicyRunConfig(GatheringRunConfig):
    ONLINE_KEYS: ClassVar[tuple[str, ...]] = ("num_envs", "rollout_steps")

    @property
    def updates_per_rollout(self) -> int:
        return self.agent.CLASS.updates_per_rollout(dict(self.agent), self.online.rollout_steps, self.online.num_envs)

    @property
    def rollouts(self) -> int:
        """Of one member, in a round."""
        return max(self.pbt.updates_per_round // self.updates_per_rollout, 1)

    def in_whole_rounds(self) -> Self:
        pbt = self.pbt.model_copy(update={"updates_per_round": self.rollouts * self.updates_per_rollout})
        return self.model_copy(update={"pbt": pbt})

    def env_steps(self, turns: int) -> int:
        return turns * self.rollouts * self.online.num_envs * self.online.rollout_steps

    def trainer(self, agent: Agent, typed: Typed, env: Any) -> OnPolicyTrainer:
        sizes = self.pbt.updates_per_round, self.rollouts, self.online.num_envs, self.online.rollout_steps
        return (HostedOnPolicy if isinstance(env, HostEnv) else OnPolicyTrainer)(agent, env, *sizes, typed)
