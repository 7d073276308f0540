"""Agents, by the name that `agent.name` takes."""

from evorl_ext import plugins
from evorl_ext.agents.config import AgentConfig
from evorl_ext.agents.iql.config import IQLConfig
from evorl_ext.agents.own.config import own_config
from evorl_ext.agents.rebrac.config import ReBRACConfig
from evorl_ext.agents.sac.config import SACConfig
from evorl_ext.errors import InputError, suggest

AGENTS: dict[str, type[AgentConfig]] = {"iql": IQLConfig, "rebrac": ReBRACConfig, "sac": SACConfig}


def agent_config(name: object) -> type[AgentConfig]:
    if str(name).startswith(plugins.PREFIX):
        return own_config(str(name))
    if str(name) not in AGENTS:
        raise InputError(f"agent.name: unknown agent '{name}'. {suggest(name, [*AGENTS, 'rnn'])}")
    return AGENTS[str(name)]
