"""Decides whether a run's members replay their steps with other goals."""

from evorl_ext.buffers.hindsight import Hindsight
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.envs.simulator import Simulator
from evorl_ext.errors import InputError


def why_no_hindsight(config: PBTRunConfig, simulator: Simulator | None) -> str | None:
    if config.has_formulas:
        return "the simulator's compute_reward knows nothing of an objective, terms or limits"
    if simulator is None or simulator.hindsight_goals is None:
        return "the task needs achieved_goal and desired_goal in its observations, and a compute_reward"
    if config.online.history:
        return "the steps of online.history would still show the old goal"
    if any("hindsight" not in group.agent.DECLARED for group in config.groups.values() if group.experience == "replay"):
        return "another group shares the buffer, and its agent has no hindsight"
    return None


def hindsight_for(config: PBTRunConfig, simulator: Simulator | None) -> Hindsight | None:
    """None unless some member can have a share above 0."""
    if not any(config.possible().get("hindsight", ())):
        return None
    if reason := why_no_hindsight(config, simulator):
        raise InputError(f"agent.hindsight must be 0 here, as {reason}.")
    assert simulator is not None
    assert simulator.hindsight_goals is not None
    if simulator.is_compiled:
        raise InputError("agent.hindsight: the host gives steps their other goals. Add env_options.on_host=true.")
    desired = simulator.hindsight_goals.desired
    return Hindsight(desired.start, desired.stop - desired.start)
