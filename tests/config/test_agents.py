import math

import pytest
from helpers import built

import evorl_ext
from evorl_ext.agents import built_in
from evorl_ext.agents.declare import declarations
from evorl_ext.agents.hyperparams import given_or
from evorl_ext.build.agent import TypedHyperparams
from evorl_ext.config.agents import agent_config

ReBRACConfig, IQLConfig = agent_config("rebrac"), agent_config("iql")
RANGE = "{low: 0.1, high: 0.5}"


def test_a_variants_step_counts_scale_with_the_run_unless_given():
    values = ReBRACConfig(variant="asm-acbc").values(10_000)
    assert values["softmin_ramp_steps"] == 8000
    assert values["acbc_warmup_steps"] == 500
    assert ReBRACConfig(variant="asm-acbc", acbc_warmup_steps=77).values(10_000)["acbc_warmup_steps"] == 77
    values = IQLConfig(variant="sa").values(1000)
    assert values["beta_anneal_steps"] == 200
    assert values["actor_lr_decay_steps"] == 1000


def test_settings_of_variants_mix_and_a_given_default_wins():
    values = ReBRACConfig(variant="es", data_anchor=0.15, actor_q="min", actor_grad_clip=None).values(10)
    assert values["data_anchor"] == 0.15
    assert values["critic_grad_clip"] == 10
    assert values["actor_q"] == "min"
    assert values["actor_grad_clip"] is None


def test_names_and_unset_values_survive_the_searchs_numbers():
    config = ReBRACConfig(variant="dabt-tbc", critic_grad_clip=3, normalize_q=False)
    numbers = config.hyperparams(10)
    assert numbers["actor_grad_clip"] == math.inf
    assert {name: config.decode(name, number) for name, number in numbers.items()} == config.values(10)
    typed = TypedHyperparams(ReBRACConfig)(numbers)
    assert typed.actor_q == "first"
    assert typed.normalize_q.dtype == bool
    assert not typed.normalize_q
    assert typed.policy_freq.dtype == "int32"
    assert given_or(typed.actor_grad_clip, -1) == -1
    assert given_or(typed.critic_grad_clip, -1) == 3


@pytest.mark.parametrize("name", built_in())
def test_an_agents_keys_and_defaults_are_its_classes(name):
    config, hyperparams = agent_config(name)(), built_in()[name].Hyperparams()
    assert config.hyperparameter_names() == list(declarations(type(hyperparams)))
    assert {key: getattr(config, key) for key in config.hyperparameter_names()} == vars(hyperparams)


@pytest.mark.parametrize(
    ("preset", "fixed", "name", "mend"),
    [
        ("sac", "agent.log_alpha=-2", "target_sigma", "agent.learn_alpha=true"),
        ("sac", "seed=0", "target_entropy", "pbt.space.log_alpha={choices: [-2, null]}"),
        ("sac", "agent.critic=scalar", "v_min", "agent.critic=categorical"),
        ("sac", "seed=0", "init_lr", "pbt.schedule.warmup_steps=[[1, 0], [2, 9]]"),
        ("rebrac", "agent.normalize_q=false", "q_norm_rate", "pbt.space.normalize_q={choices: [true, false]}"),
        ("rebrac", "agent.policy_noise=0", "noise_clip", "agent.policy_noise=0.1"),
        ("iql", "seed=0", "beta_start", "agent.variant=[default,ca]"),
        ("iql", "seed=0", "adv_min_std", "agent.adv_norm=whiten"),
        ("iql", "agent.actor=python:own_parts.Actor", "dropout", "agent.actor=null"),
    ],
)
def test_a_search_over_a_value_that_is_never_read_is_an_error(preset, fixed, name, mend):
    preset, given = f"pbt-{preset}-pendulum", [fixed, *["data.collect_episodes=1"] * (preset != "sac")]
    with pytest.raises(evorl_ext.InputError, match=f"pbt.space.{name}: {name} is read only if"):
        evorl_ext.make_workflow(preset, [*given, f"pbt.space.{name}={RANGE}"])
    assert name in evorl_ext.make_workflow(preset, [*given, f"pbt.space.{name}={RANGE}", mend])[1].space


def test_an_idle_grid_is_an_error_and_an_idle_value_or_a_begun_search_gets_a_note(capsys):
    with pytest.raises(evorl_ext.InputError, match=r"grid\.values\.init_lr"):
        evorl_ext.make_workflow("pbt-sac-pendulum", ["grid.values.init_lr=[0, 0.1]"])
    evorl_ext.make_workflow("pbt-sac-pendulum", ["agent.target_entropy=-1"])
    assert "target_entropy has no effect" in capsys.readouterr().err
    built("pbt-sac-pendulum", [f"pbt.space.target_sigma={RANGE}"], resuming=True)
    assert "target_sigma has no effect" in capsys.readouterr().err
