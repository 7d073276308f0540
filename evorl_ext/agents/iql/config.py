"""IQL's settings, hyperparameters and variants."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field, PositiveInt

from evorl_ext.agents.config import ActorCriticConfig, traced

if TYPE_CHECKING:
    from evorl_ext.agents.iql.agent import IQL

AdvNorm = Literal["none", "whiten"]


class IQLConfig(ActorCriticConfig):
    VARIANTS: ClassVar[dict[str, dict[str, Any]]] = {
        "default": {},
        "ca": {
            "adv_norm": "whiten",
            "adv_min_std": 1e-3,
            "beta_start": 1.0,
            "beta": 5.0,
            "beta_anneal_steps": 500_000,
            "critic_l2": 5e-5,
            "actor_grad_clip": 1.0,
            "dropout": 0.1,
        },
        "sa": {
            "adv_norm": "whiten",
            "adv_min_std": 1.0,
            "beta_start": 0.01,
            "beta": 3.0,
            "beta_anneal_steps": 200_000,
            "expectile": 0.8,
            "actor_grad_clip": 1.0,
            "critic_grad_clip": 10.0,
            "dropout": 0.1,
        },
    }
    RUN_LENGTH: ClassVar[tuple[str, ...]] = ("actor_lr_decay_steps",)

    name: str = "iql"
    actor_hidden_sizes: tuple[PositiveInt, ...] | None = Field(
        None, min_length=1, description="The actor's widths; unset takes the first two of `hidden_sizes`."
    )
    tau: float = traced(0.005, "Polyak rate.", ge=0, le=1)
    actor_lr: float = traced(3e-4, "The actor's first learning rate.", gt=0)
    critic_lr: float = traced(3e-4, "The critics' learning rate.", gt=0)
    value_lr: float = traced(3e-4, "V's learning rate.", gt=0)
    actor_lr_decay_steps: int | None = traced(
        None, "Updates over which the actor's rate falls to 0; unset is the run's length.", ge=1
    )
    expectile: float = traced(0.7, "The expectile of Q that V learns.", gt=0, lt=1)
    beta: float = traced(3.0, "Inverse temperature of the advantage weights.", ge=0)
    beta_start: float = traced(0.0, "Where annealing starts.", ge=0)
    beta_anneal_steps: int | None = traced(None, "Updates from `beta_start` to `beta`; unset is none.", ge=1)
    max_weight: float = traced(100.0, "Cap on an advantage weight.", gt=0)
    adv_norm: AdvNorm = traced("none", "Whether advantages are standardised over the batch.")
    adv_min_std: float = traced(1e-3, "Floor on their std when they are.", gt=0)
    dropout: float = traced(0.0, "The actor's dropout rate in training.", ge=0, lt=1)
    critic_l2: float = traced(0.0, "L2 term added to the gradients of Q and V, after clipping.", ge=0)

    def build(self, obs_dim: int, action_dim: int, unused: frozenset[str] = frozenset()) -> "IQL":
        from evorl_ext.agents.iql.agent import IQL

        actor_sizes = self.actor_hidden_sizes or self.hidden_sizes[:2]
        return IQL(obs_dim, action_dim, actor_sizes, self.hidden_sizes, unused, self.compute_dtype)
