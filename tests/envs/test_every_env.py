"""Every environment that an error message can suggest takes a step, or is refused with a message."""

import importlib

import jax
import numpy as np
import pytest
from helpers import KEY

from evorl_ext import InputError, make_env
from evorl_ext.envs.gymnasium import registered
from evorl_ext.spaces import bounds


def names(family):
    if family == "gymnasium":
        registered("")
        return list(importlib.import_module("gymnasium").registry)
    if family == "playground":
        return list(pytest.importorskip("mujoco_playground").dm_control_suite.ALL_ENVS)
    if family == "brax":
        return list(importlib.import_module("evorl_ext.envs.brax").NAMES)
    return [name for name in importlib.import_module("gymnax").registered_envs if "MNIST" not in name]  # it downloads


def first_reward(name):
    env = make_env(name, max_steps=10)
    action = np.floor(np.mean(bounds(env.actions), axis=0)).reshape(env.actions.shape)
    if env.is_compiled:
        return jax.jit(lambda: env.step(KEY, env.reset(KEY), action)[1].reward)()
    envs = env.open_batch(np.zeros(1, int))
    return envs.step(None, np.broadcast_to(action, (len(envs.obs), *action.shape))).reward[0]


@pytest.mark.long
@pytest.mark.parametrize("family", ["gymnax", "brax", "playground", "gymnasium"])
def test_it_steps_or_is_refused(family):
    rewards = {}
    for name in names(family):
        try:
            rewards[name] = first_reward(f"{family}:{name}")
        except InputError as error:
            print(name, error)
        jax.clear_caches()
    assert len(rewards) > len(names(family)) / 2
    assert [name for name, reward in rewards.items() if not np.isfinite(reward)] == []
