"""The built-in agents, by the name that `agent.name` takes."""

from evorl_ext.agents.config import AgentConfig
from evorl_ext.agents.iql.config import IQLConfig
from evorl_ext.agents.rebrac.config import ReBRACConfig
from evorl_ext.agents.sac.config import SACConfig

AGENTS: dict[str, type[AgentConfig]] = {"iql": IQLConfig, "rebrac": ReBRACConfig, "sac": SACConfig}
