"""The config of a neuroevolution run: the evolved agent, and the strategies with their settings."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, SerializeAsAny, model_validator

from evorl_ext.config.run import RunConfig
from evorl_ext.errors import InputError, suggest
from evorl_ext.schema import Section
from evorl_ext.validation import validate

TRANSFERS = ("env_transfer", "mem_transfer", "fit_transfer")


class RNNConfig(Section):
    name: Literal["rnn"] = "rnn"
    network: Literal["rnn", "gru", "mlp"] = Field(
        "rnn", description="A tanh RNN, a GRU, or the feed-forward layer that is the RNN without its recurrence."
    )
    hidden_size: PositiveInt = Field(50, description="Hidden units.")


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


class EvolutionConfig(Section):
    strategy: str = Field("ga", description="`ga`, or one of evosax's.")
    settings: SerializeAsAny[StrategySettings] | None = Field(None, description="That evosax strategy's settings.")
    generations: PositiveInt = Field(100, description="Generations.")
    generations_per_call: PositiveInt = Field(10, description="Most generations under one `scan`.")
    episodes: PositiveInt = Field(1, description="Environments that a member plays side by side in a generation.")
    eval_steps: PositiveInt | None = Field(
        None, description="Steps in a generation, through resets; unset is one episode."
    )
    score: Literal["per_episode", "total"] = Field(
        "per_episode", description="With `eval_steps`: the total reward over the episodes played in, or undivided."
    )
    mutation_std: float = Field(0.01, ge=0, description="`ga`: std of the noise on every parameter.")
    env_transfer: bool = Field(False, description="`ga`: go on from the parent's environment state.")
    mem_transfer: bool = Field(False, description="`ga`: go on from the parent's hidden state.")
    fit_transfer: bool = Field(False, description="`ga`: add to the parent's fitness.")

    @property
    def numbers(self) -> dict[str, Any]:
        """The strategy's settings that are traced."""
        if self.settings is None:
            return {"mutation_std": self.mutation_std}
        return self.settings.model_dump(exclude={"optimizer"}, exclude_none=True)


class EvolutionRunConfig(RunConfig):
    ROUNDS_KEY: ClassVar[str] = "evolution.generations"

    agent: RNNConfig = RNNConfig()
    evolution: EvolutionConfig = EvolutionConfig()

    @property
    def rounds_per_call(self) -> int:
        return self.evolution.generations_per_call

    def env_steps(self, turns: int) -> int | None:
        """At most: an episode may end early."""
        steps = self.evolution.eval_steps or self.budget.measured.episode_steps
        return steps and turns * self.evolution.episodes * steps

    def episodes_per_turn(self) -> int:
        return 0 if self.evolution.eval_steps else self.evolution.episodes

    def closing_episodes(self) -> int:
        return super().closing_episodes() + (self.population.size + 1) * self.fitness.episodes

    def resolved(self) -> dict[str, Any]:
        whole = super().resolved()
        del whole["evolution"]["settings" if self.evolution.settings is None else "mutation_std"]
        return whole

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        evolution, size = self.evolution, self.population.size
        name, settings = evolution.strategy, evolution.settings
        self.require_env("an evolved agent")
        if self.fitness.method == "none":
            raise ValueError("fitness.method=none: neuroevolution has nothing but fitness to learn from")
        if varied := [term for term, weight in self.reward.weights.items() if not isinstance(weight, float)]:
            raise ValueError(f"reward.weights.{varied[0]}: neuroevolution searches no hyperparameter. Give a number")
        if self.fitness.in_training:
            raise ValueError("fitness.in_training: neuroevolution always ranks by the episodes that it plays")
        if size < (least := settings.LEAST if settings else 2):
            raise ValueError(f"population.size is {size}, but {name} needs at least {least} members")
        if settings and settings.EVEN and size % 2:
            raise ValueError(f"population.size is {size}, but {name} samples in pairs, so it must be even")
        if settings and "mutation_std" in evolution.model_fields_set:
            raise ValueError(f"evolution.mutation_std is for ga. For {name}, set evolution.settings.std_init")
        if settings and (transfers := [key for key in TRANSFERS if getattr(evolution, key)]):
            raise ValueError(
                f"evolution.{transfers[0]}: {name} draws new members in every generation, so it has no parent "
                "to carry anything from. Use evolution.strategy=ga, or turn the transfer off"
            )
        if self.limits and evolution.eval_steps:
            raise ValueError("limits are on whole episodes, which evolution.eval_steps cuts short. Set it to null")
        if evolution.env_transfer and evolution.eval_steps is None:
            raise ValueError(
                "evolution.env_transfer needs evolution.eval_steps: a whole episode leaves nothing to carry"
            )
        if evolution.mem_transfer and self.agent.network == "mlp":
            raise ValueError("evolution.mem_transfer: agent.network=mlp has no hidden state to carry")
        return self


def evolution_config(raw: dict[str, Any]) -> EvolutionRunConfig:
    if strays := [name for name in ("pbt", "data", "online", "grid", "race", "groups") if name in raw]:
        raise InputError(
            f"'{strays[0]}' is a section of PBT runs, and 'evolution' of neuroevolution. Remove one. "
            "A PBT run's length is pbt.rounds, and a neuroevolution run's is evolution.generations."
        )
    section = raw.get("evolution", {})
    if isinstance(section, dict):
        if (name := section.get("strategy", "ga")) not in ("ga", *STRATEGIES):
            raise InputError(f"evolution.strategy: unknown strategy '{name}'. {suggest(name, ['ga', *STRATEGIES])}")
        settings = section.get("settings")
        if name != "ga":
            settings = validate(STRATEGIES[name], {} if settings is None else settings, "evolution.settings")
        elif settings is not None:
            raise InputError("evolution.settings is for evosax's strategies. For ga, set evolution.mutation_std.")
        raw = raw | {"evolution": section | {"strategy": name, "settings": settings}}
    kind = STRATEGIES.get(raw["evolution"]["strategy"]) if isinstance(section, dict) else None
    return validate(
        EvolutionRunConfig, raw, also_known=[f"evolution.settings.{k}" for k in kind.model_fields] if kind else []
    )
