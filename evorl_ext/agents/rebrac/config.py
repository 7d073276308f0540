"""ReBRAC's settings, hyperparameters and variants."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from evorl_ext.agents.config import ActorCriticConfig, traced

if TYPE_CHECKING:
    from evorl_ext.agents.rebrac.agent import ReBRAC

ActorQ = Literal["first", "mean", "min"]


class ReBRACConfig(ActorCriticConfig):
    VARIANTS: ClassVar[dict[str, dict[str, Any]]] = {
        "default": {},
        "asm-acbc": {
            "softmin_eta": 0.2,
            "softmin_ramp_steps": 800_000,
            "acbc_scale": 0.5,
            "acbc_warmup_steps": 50_000,
            "q_norm_rate": 0.005,
            "actor_q": "first",
        },
        "dabt-tbc": {"data_anchor": 0.15, "temporal_bc": 0.2, "actor_q": "first"},
        "es": {"actor_q": "mean", "actor_grad_clip": 2.0, "critic_grad_clip": 10.0},
    }

    name: str = "rebrac"
    tau: float = traced(0.005, "Polyak rate, applied with each actor step.", ge=0, le=1)
    actor_lr: float = traced(1e-3, "The actor's learning rate.", gt=0)
    critic_lr: float = traced(1e-3, "The critics' learning rate.", gt=0)
    actor_bc: float = traced(0.01, "Weight of cloning in the actor's loss.", ge=0)
    critic_bc: float = traced(0.01, "Weight of the cloning penalty in the target.", ge=0)
    policy_noise: float = traced(0.2, "Std of the noise on the target action.", ge=0)
    noise_clip: float = traced(0.5, "Bound on that noise.", ge=0)
    policy_freq: int = traced(2, "Updates per actor step.", ge=1)
    actor_q: ActorQ = traced("min", "Which critic the actor climbs.")
    normalize_q: bool = traced(True, "Divide the actor's Q by a running mean of its size.")
    q_norm_rate: float = traced(1.0, "Rate of that running mean.", ge=0, le=1)
    softmin_eta: float = traced(0.0, "Share of the critics' mean, against their min, in the target.", ge=0, le=1)
    softmin_ramp_steps: int = traced(1, "Updates over which that share grows from 0.", ge=1)
    acbc_scale: float = traced(0.0, "How far the advantage moves a sample's cloning weight.", ge=0)
    acbc_warmup_steps: int = traced(0, "Updates before it does.", ge=0)
    data_anchor: float = traced(0.0, "Share of the dataset's next action in the target.", ge=0, le=1)
    temporal_bc: float = traced(0.0, "Share of cloning done at the next state.", ge=0, le=1)

    def build(self, obs_dim: int, action_dim: int, unused: frozenset[str] = frozenset()) -> "ReBRAC":
        from evorl_ext.agents.rebrac.agent import ReBRAC

        actor_sizes = self.actor_hidden_sizes or self.hidden_sizes
        return ReBRAC(obs_dim, action_dim, actor_sizes, self.hidden_sizes, unused, self.compute_dtype)
