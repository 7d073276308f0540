"""One algorithm a module. Importing an agent here registers it, under its `name`."""

from evorl_ext.agents.base import Agent as Agent
from evorl_ext.agents.base import Needs as Needs
from evorl_ext.agents.bc import BC as BC
from evorl_ext.agents.hyperparams import Hyperparams as Hyperparams
from evorl_ext.agents.hyperparams import given_or as given_or
from evorl_ext.agents.hyperparams import hyperparam as hyperparam
from evorl_ext.agents.iql import IQL as IQL
from evorl_ext.agents.passes import ActorPass as ActorPass
from evorl_ext.agents.passes import CriticPass as CriticPass
from evorl_ext.agents.portfolio import Portfolio as Portfolio
from evorl_ext.agents.ppo import PPO as PPO
from evorl_ext.agents.rebrac import ReBRAC as ReBRAC
from evorl_ext.agents.sac import SAC as SAC


def built_in() -> dict[str, type[Agent]]:
    """The agents that `agent.name` can name."""
    classes = [cls for cls in globals().values() if isinstance(cls, type) and issubclass(cls, Agent)]
    return {cls.name: cls for cls in classes if hasattr(cls, "name")}


__all__ = [*(cls.__name__ for cls in built_in().values()), "Agent", "Needs", "Hyperparams", "hyperparam", "given_or"]
__all__ += ["ActorPass", "CriticPass"]
