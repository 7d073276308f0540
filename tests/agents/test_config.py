import math

from evorl_ext.agents.iql.config import IQLConfig
from evorl_ext.agents.rebrac.config import ReBRACConfig


def test_a_variants_step_counts_scale_with_the_run_unless_given():
    values = ReBRACConfig(variant="asm-acbc").values(10_000)
    assert (values["softmin_ramp_steps"], values["acbc_warmup_steps"]) == (8000, 500)
    assert ReBRACConfig(variant="asm-acbc", acbc_warmup_steps=77).values(10_000)["acbc_warmup_steps"] == 77
    values = IQLConfig(variant="sa").values(1000)
    assert (values["beta_anneal_steps"], values["actor_lr_decay_steps"]) == (200, 1000)


def test_settings_of_variants_mix_and_a_given_default_wins():
    values = ReBRACConfig(variant="es", data_anchor=0.15, actor_q="min", actor_grad_clip=None).values(10)
    assert (values["data_anchor"], values["critic_grad_clip"]) == (0.15, 10)
    assert (values["actor_q"], values["actor_grad_clip"]) == ("min", None)


def test_names_and_unset_values_survive_encoding():
    config = ReBRACConfig(variant="dabt-tbc")
    encoded = config.hyperparams(10)
    assert encoded["actor_grad_clip"] == math.inf
    assert {name: config.decode(name, number) for name, number in encoded.items()} == config.values(10)
