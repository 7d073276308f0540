"""What the built-in agents give their `actor_loss` and `critic_loss` methods, which a subclass can add terms to."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class ActorPass(NamedTuple):
    """An actor's forward pass on one batch. The gradient is taken for `variables`, and so reaches all made of them.

    Attributes:
        key: A random key.
        batch: The steps, as the networks see them. PPO's have `obs`, `action`, `advantage` and the old `log_prob`.
        state: The agent's state before this step. It gets no gradient.
        variables: The weights that are being trained.
        act: Gives the action with no noise for any observations, in [-1, 1]. For choices it gives their logits.
        outputs: The actor's at `batch.obs`.
        log_prob: In SAC, that of a drawn action, or of each discrete one. In IQL and PPO, that of `batch.action`.
        q: In SAC and ReBRAC, the value of the actor's own action.
        weight: In IQL, each sample's weight of cloning. In ReBRAC, the weight of `q`.
        cloning: In ReBRAC, each sample's penalty for leaving the data.
    """

    key: jax.Array
    batch: Any
    state: Any
    variables: Any
    act: Callable[[jax.Array], jax.Array]
    outputs: jax.Array
    log_prob: Any = None
    q: Any = None
    weight: Any = None
    cloning: Any = None


class CriticPass(NamedTuple):
    """The critics' forward pass on one batch.

    Attributes:
        key: A random key.
        batch: The steps, as the networks see them.
        state: The agent's state before this step. It gets no gradient.
        variables: The weights that are being trained.
        value: Gives Q of any observations and actions, as (critic, sample). In PPO it gives V of any observations.
        outputs: The critics' for the batch: values, or the logits of SAC's categorical critics.
        target: What those should be.
    """

    key: jax.Array
    batch: Any
    state: Any
    variables: Any
    value: Callable[..., jax.Array]
    outputs: jax.Array
    target: jax.Array
