"""Finds a Gymnasium environment's `compute_reward`, and tries whether it speaks of the steps that a run will see."""

from typing import Any

import numpy as np

from evorl_ext.envs import gymnasium_wrappers as wrappers
from evorl_ext.envs.goals import Goals, goal_part, row_by_row
from evorl_ext.envs.instances import checked_step
from evorl_ext.errors import InputError
from evorl_ext.spaces import middle_action


def goals_of(env: Any, instance: Any) -> Goals | None:
    """`instance` is one of `env`'s, and is stepped once. Raises `InputError` with why its goals cannot be used."""
    if (part := goal_part(env.whole_obs_spec)) is None:
        return None
    if not instance.has_wrapper_attr("compute_reward"):
        raise InputError("it has no compute_reward")
    goals = Goals.of(env.whole_obs_spec, row_by_row(instance.get_wrapper_attr("compute_reward"), part))
    action = env.legal_or(np.array(middle_action(env.actions)), env.whole_obs_spec.flatten(env.start(instance, 0)))
    obs, reward, _, _, numbers = checked_step(env, 0, env.advance(instance, env.native(action)))
    step = obs[None, goals.achieved], obs[None, goals.desired], {name: np.array([x]) for name, x in numbers.items()}
    try:
        computed = goals.reward(*step)
    except Exception as error:  # it is the simulator's own code
        raise InputError(f"its compute_reward fails, given the single numbers of a step's info: {error!r}") from error
    layers = wrappers.layers(instance) + getattr(instance.unwrapped, "inner_layers", [])  # of a vector environment
    is_wrapped = any(type(layer).__module__ != "gymnasium.wrappers.common" for layer in layers)
    if is_wrapped and not np.allclose(computed, reward, 1e-3, 1e-5):
        raise InputError("a wrapper seems to change its goals or its rewards, which compute_reward would not know")
    if instance.has_wrapper_attr("compute_terminated"):
        terminated = row_by_row(instance.get_wrapper_attr("compute_terminated"), part)
        try:
            terminated(*step)
        except NotImplementedError:  # as in gymnasium-robotics' base class
            return goals
        except Exception as error:
            raise InputError(f"its compute_terminated fails, given the single numbers of info: {error!r}") from error
        return goals._replace(terminated=terminated)
    return goals
