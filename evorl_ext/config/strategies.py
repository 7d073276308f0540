"""The evosax strategies that can be named, and their settings. It imports no JAX."""

from typing import ClassVar, Literal

from pydantic import Field

from evorl_ext.schema import Section


class StrategySettings(Section):
    """Keys that evosax has under the same name go to it unchanged; unset ones keep its default."""

    EVOSAX: ClassVar[str]
    EVEN: ClassVar[bool] = False  # it samples in mirrored pairs
    LEAST: ClassVar[int] = 4  # members

    std_init: float = Field(0.1, gt=0, description="The first std of the search distribution.")


class _GradientSettings(StrategySettings):
    EVEN: ClassVar[bool] = True
    LEAST: ClassVar[int] = 2

    optimizer: Literal["adam", "sgd", "clipup"] = Field("adam", description="What steps the mean.")
    learning_rate: float = Field(0.02, gt=0, description="Its learning rate.")
    lr_decay: float = Field(1.0, gt=0, le=1, description="Multiplies that rate in each generation.")
    weight_decay: float = Field(0.0, ge=0, description="Pulls the mean towards 0, by this times the learning rate.")


class OpenESSettings(_GradientSettings):
    EVOSAX: ClassVar[str] = "Open_ES"
    std_decay: float = Field(
        1.0, gt=0, le=1, description="Multiplies the std in each generation, down to 1e-4 of the first."
    )


class ARSSettings(OpenESSettings):
    EVOSAX: ClassVar[str] = "ARS"


class PGPESettings(_GradientSettings):
    EVOSAX: ClassVar[str] = "PGPE"
    std_lr: float = Field(0.1, ge=0, description="The std's learning rate.")
    std_max_change: float = Field(0.2, ge=0, lt=1, description="Its largest relative change in a generation.")


class SNESSettings(StrategySettings):
    EVOSAX: ClassVar[str] = "SNES"
    learning_rate: float = Field(1.0, gt=0, description="The mean's learning rate.")
    lr_std_init: float | None = Field(None, ge=0, description="The std's learning rate.")


class SepCMASettings(StrategySettings):
    EVOSAX: ClassVar[str] = "Sep_CMA_ES"
    c_mean: float | None = Field(None, gt=0, description="The mean's learning rate.")
    c_std: float | None = Field(None, gt=0, le=1, description="The rate of the step size's path.")
    c_1: float | None = Field(None, ge=0, le=1, description="The rank-one learning rate.")
    c_mu: float | None = Field(None, ge=0, le=1, description="The rank-mu learning rate.")


class CMASettings(SepCMASettings):
    EVOSAX: ClassVar[str] = "CMA_ES"


class CRFMNESSettings(StrategySettings):
    EVOSAX: ClassVar[str] = "CR_FM_NES"
    EVEN: ClassVar[bool] = True
    lr_mean: float | None = Field(None, gt=0, description="The mean's learning rate.")


STRATEGIES: dict[str, type[StrategySettings]] = {
    kind.EVOSAX.lower(): kind
    for kind in (OpenESSettings, PGPESettings, SNESSettings, SepCMASettings, CMASettings, ARSSettings, CRFMNESSettings)
}


def canonical_name(name: object) -> str | None:
    """`OpenES`, `Open_ES` and `open-es` are all `open_es`."""

    def letters(text: object) -> str:
        return "".join(filter(str.isalnum, str(text).lower()))

    return next((known for known in ("ga", *STRATEGIES) if letters(known) == letters(name)), None)
