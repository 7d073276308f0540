from jax import Array

import evorl_ext
from evorl_ext.agents import SAC, ActorPass, hyperparam


class SmoothSAC(SAC):
    class Hyperparams(SAC.Hyperparams):
        smoothness: float = hyperparam(0.01, "Weight of the change in the action.", ge=0)

    def actor_loss(self, forward: ActorPass, hyperparams: Hyperparams) -> Array:
        change = forward.act(forward.batch.next_obs) - forward.act(forward.batch.obs)
        return super().actor_loss(forward, hyperparams) + hyperparams.smoothness * (change**2).mean()


SEARCH = {"agent.name": SmoothSAC, "pbt.space.smoothness": {"low": 1e-3, "high": 1, "scale": "log"}}
if __name__ == "__main__":
    run = evorl_ext.train("auto", SEARCH | {"env": "gymnax:Pendulum-v1", "budget.updates": 10_000})
