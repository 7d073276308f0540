"""SAC's settings and hyperparameters."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field, PositiveInt

from evorl_ext.agents.config import ActorCriticConfig, traced

if TYPE_CHECKING:
    from evorl_ext.agents.sac.agent import SAC


class SACConfig(ActorCriticConfig):
    ONLINE: ClassVar[bool] = True
    RUN_LENGTH: ClassVar[tuple[str, ...]] = ("decay_steps",)

    name: str = "sac"
    hidden_sizes: tuple[PositiveInt, ...] = Field((256, 256), min_length=1, description="Widths of the hidden layers.")
    actor_hidden_sizes: tuple[PositiveInt, ...] | None = Field(
        None, min_length=1, description="The actor's widths; unset is `hidden_sizes`, or half of them with `flash`."
    )
    network: Literal["mlp", "flash"] = Field(
        "mlp", description="Dense, LayerNorm and ReLU layers, or a residual block for each of `hidden_sizes`."
    )
    normalize_obs: bool = Field(False, description="Standardise an `mlp`'s observations; `flash` always does.")
    critic: Literal["categorical", "scalar"] = Field(
        "categorical", description="A distribution over atoms, or a plain Q head."
    )
    num_bins: int = Field(101, ge=2, description="Atoms of the categorical critic.")
    n_step: int = Field(1, ge=1, description="Rewards summed before bootstrapping.")
    noise_repeat_max: int = Field(16, ge=1, description="Most steps for which exploration noise is held.")

    v_min: float = traced(-5.0, "The lowest atom.")
    v_max: float = traced(5.0, "The highest atom.")
    scale_rewards: bool = traced(True, "Divide rewards so that observed returns stay within `v_max`.")
    tau: float = traced(0.01, "Polyak rate.", ge=0, le=1)
    actor_period: int = traced(2, "Updates per actor and temperature step.", ge=1)
    log_alpha: float | None = traced(None, "Log of the temperature, in the rewards' own units; unset learns it.", le=80)
    target_entropy: float | None = traced(None, "What a learned temperature aims for; unset uses the next.")
    target_sigma: float = traced(0.15, "Aim for the entropy of a Gaussian with this std.", ge=0)
    peak_lr: float = traced(3e-4, "The learning rate after warm-up.", gt=0)
    init_lr: float | None = traced(None, "The first learning rate; unset is `peak_lr`.", ge=0)
    end_lr: float | None = traced(None, "The last learning rate; unset is half of `peak_lr`.", ge=0)
    warmup_steps: int = traced(0, "Updates from `init_lr` to `peak_lr`.", ge=0)
    decay_steps: int | None = traced(None, "The update that reaches `end_lr`; unset is the run's length.", ge=0)

    def check_together(self, searched: Mapping[str, Sequence[Any]]) -> None:
        if self.network == "flash" and max(len(set(s)) for s in (self.hidden_sizes, self.actor_hidden_sizes or ())) > 1:
            raise ValueError("agent.network=flash adds each block to its input, so its hidden sizes must all be equal")
        v_min, v_max = max(searched.get("v_min", [self.v_min])), min(searched.get("v_max", [self.v_max]))
        if v_min >= v_max:
            raise ValueError(f"agent.v_min ({v_min:g}) must be below v_max ({v_max:g})")
        if any(searched.get("scale_rewards", [self.scale_rewards])) and v_max <= 0:
            raise ValueError("agent.scale_rewards divides by v_max: raise v_max above 0, or turn it off")

    def notes(self, updates: int, searched: Collection[str]) -> list[str]:
        changed = {*searched, *self.model_dump(exclude_defaults=True)}
        idle = sorted(changed & {"target_entropy", "target_sigma"}) if "log_alpha" in changed else []
        return super().notes(updates, searched) + [
            f"{name} has no effect while log_alpha is fixed or searched. To learn it, set agent.log_alpha=null."
            for name in idle
        ]

    def build(self, obs_dim: int, action_dim: int, unused: frozenset[str] = frozenset()) -> "SAC":
        from evorl_ext.agents.sac.agent import SAC
        from evorl_ext.agents.sac.heads import CategoricalHead, ScalarHead
        from evorl_ext.networks.flash import Flash
        from evorl_ext.networks.mlp import MLP

        def network(sizes: tuple[int, ...], outputs: int) -> MLP | Flash:
            if flash:
                return Flash(sizes[0], len(sizes), outputs, self.compute_dtype)
            return MLP(sizes, outputs, "before_relu", self.compute_dtype)

        flash = self.network == "flash"
        head = CategoricalHead(self.num_bins) if self.critic == "categorical" else ScalarHead()
        usual = tuple(-(-size // 2) for size in self.hidden_sizes) if flash else self.hidden_sizes
        actor, critic = (
            network(self.actor_hidden_sizes or usual, 2 * action_dim),
            network(self.hidden_sizes, head.outputs),
        )
        return SAC(
            obs_dim,
            action_dim,
            actor,
            critic,
            head,
            self.n_step,
            self.noise_repeat_max,
            unused,
            self.normalize_obs and not flash,
        )
