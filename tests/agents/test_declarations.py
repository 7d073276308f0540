import pytest

from evorl_ext import InputError
from evorl_ext.agents import IQL, SAC, Hyperparams, Portfolio, hyperparam
from evorl_ext.agents.declare import declarations

RULE = ("lr is above 0", lambda lr: lr > 0)


def test_a_rule_may_stand_in_its_field_or_with_the_others():
    class Both(Hyperparams):
        lr: float = hyperparam(0.1, "A rate.")
        inside: float = hyperparam(1.0, "A weight.", ge=0, read_if=RULE)
        apart: float = hyperparam(1.0, "A weight.", ge=0)

        READ_IF = {"apart": RULE}  # noqa: RUF012

    assert declarations(Both)["apart"] == declarations(Both)["inside"]
    assert declarations(Both)["apart"].read_if == RULE
    assert declarations(Both)["lr"].read_if is None


def test_a_rule_is_inherited_with_its_field_and_goes_when_that_is_replaced():
    class Mine(IQL.Hyperparams):
        dropout: float = hyperparam(0.5, "Always read.")

    assert declarations(Portfolio.Hyperparams)["dropout"].read_if == IQL.Hyperparams.READ_IF["dropout"]
    assert declarations(Mine)["dropout"].read_if is None
    with pytest.raises(TypeError, match="READ_IF names 'rate'"):
        type("Typo", (Hyperparams,), {"READ_IF": {"rate": RULE}})


def test_bfloat16_has_one_spelling():
    assert SAC(3, 2, compute_dtype="bfloat16").actor_net.module.dtype == "bfloat16"
    with pytest.raises(InputError, match=r"precision: .* Set compute_dtype to bfloat16"):
        SAC(3, 2, precision="bfloat16")
