"""A group's config: an agent, and how it gets its experience. A run without a `groups` section has one."""

import math
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, PositiveInt, SerializeAsAny

from evorl_ext.config.agents import AgentConfig, agent_config
from evorl_ext.config.sections import OnlineConfig
from evorl_ext.errors import InputError, suggest
from evorl_ext.schema import Section
from evorl_ext.validation import validate

MAIN = "main"  # the name of a run's only group
MAY_DIFFER = ("num_envs", "rollout_steps", "updates_per_step")  # keys of `online` that a group can set
_ALIKE = ("encoder", "action_mask", "privileged")  # settings that shape what all groups see of a task


class GroupConfig(Section):
    agent: SerializeAsAny[AgentConfig] = Field(
        description="Its own keys of `agent`. It inherits those that it has too."
    )
    online: OnlineConfig = Field(OnlineConfig(), description=f"Its own {', '.join(MAY_DIFFER)}.")
    updates_per_round: PositiveInt = Field(1, description="Its own, in place of `pbt.updates_per_round`.")

    @property
    def experience(self) -> str:
        """What its trainer draws from: a `dataset`, a `replay` buffer or a `rollout`."""
        needs = self.agent.NEEDS.experience
        return "replay" if needs == "dataset" and self.online.fine_tune else needs

    def online_keys(self, has_data: bool) -> list[str]:
        """Those of the section `online` that it reads."""
        keys = online_keys(self.experience)
        return [*keys, "fine_tune"] if has_data and self.experience == "replay" else keys

    @property
    def rollouts(self) -> int:
        """Of one member, in a round."""
        return max(self.updates_per_round // self._updates_per_rollout, 1)

    @property
    def steps_per_round(self) -> int:
        """Of each training environment."""
        if self.experience == "rollout":
            return self.rollouts * self.online.rollout_steps
        return math.ceil(self.updates_per_round / self.online.updates_per_step) if self.experience == "replay" else 0

    @property
    def random_steps(self) -> int:
        """Of each training environment, before the first round."""
        return self.online.random_steps if self.experience == "replay" else 0

    def in_whole_rollouts(self) -> Self:
        if self.experience != "rollout":
            return self
        return self.model_copy(update={"updates_per_round": self.rollouts * self._updates_per_rollout})

    @property
    def _updates_per_rollout(self) -> int:
        return self.agent.CLASS.updates_per_rollout(dict(self.agent), self.online.rollout_steps, self.online.num_envs)


def online_keys(experience: str) -> list[str]:
    """Those of the section `online` that a trainer reads, if it draws from that and has no dataset."""
    if experience == "rollout":
        return ["num_envs", "history", "rollout_steps"]
    if experience == "dataset":
        return []
    return [key for key in OnlineConfig.model_fields if key not in ("rollout_steps", "fine_tune")]


def inherited(shared: Mapping[str, Any], name: Any) -> dict[str, Any]:
    """The keys of the section `agent` that a group whose agent has that name takes over."""
    if name == shared["name"]:
        return dict(shared)
    kind = agent_config(name)  # another agent's networks and variants mean nothing to it
    return {
        key: value for key, value in shared.items() if key in kind.model_fields and key not in (*kind.PARTS, "variant")
    }


def checked_groups(given: Any, agent: Mapping[str, Any], online: OnlineConfig, updates: int) -> dict[str, GroupConfig]:
    """The section `groups`, with what each takes over from the run's `agent`, `online` and `updates` in a round."""
    if not isinstance(given, Mapping):
        raise InputError(f"groups must name each group, as in groups.wide.agent.hidden_sizes=[256,256], not {given!r}.")
    groups = {name: _checked_group(name, section or {}, agent, online, updates) for name, section in given.items()}
    agents = [group.agent for group in groups.values()]
    for key in _ALIKE:
        if len({getattr(agent, key) for agent in agents if hasattr(agent, key)}) > 1:
            raise InputError(f"groups: all must have the same agent.{key}. Set it once, for the whole run.")
    for name in {name for agent in agents for name in agent.DECLARED}:
        if len({(agent.options(name), agent.is_integer(name)) for agent in agents if name in agent.DECLARED}) > 1:
            raise InputError(f"groups: two of the agents have a hyperparameter {name}, of different types. Rename one.")
    return groups


def _checked_group(name: str, given: Any, shared: Mapping[str, Any], online: OnlineConfig, updates: int) -> GroupConfig:
    key = f"groups.{name}"
    if not (name.isascii() and name.replace("-", "_").isidentifier()):
        raise InputError(f"{key}: a group's name is a letter, and then letters, digits, _ or -.")
    if not isinstance(given, Mapping) or not all(
        isinstance(given.get(part) or {}, Mapping) for part in ("agent", "online")
    ):
        raise InputError(f"{key} must be a section, as in {{agent: {{name: ppo}}}}, not {given!r}.")
    agent, changes = given.get("agent") or {}, given.get("online") or {}
    if strays := [stray for stray in changes if stray not in MAY_DIFFER]:
        raise InputError(f"{key}.online.{strays[0]} cannot differ between groups. {suggest(strays[0], MAY_DIFFER)}")
    kind = agent.get("name", shared["name"])
    if kind in ("portfolio", "rnn"):
        raise InputError(f"{key}: {kind} cannot be a group. Name agents that learn by gradients, one for each group.")
    agent = validate(agent_config(kind), inherited(shared, kind) | agent, f"{key}.agent")
    if len(agent.variants) > 1:
        raise InputError(f"{key}.agent.variant: a group has one. Make a group for each.")
    whole = {"updates_per_round": updates, **given, "agent": agent, "online": online.model_dump() | changes}
    return validate(GroupConfig, whole, key)
