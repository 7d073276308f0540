"""Stable-Baselines3's side, which runs in an environment of its own."""

from importlib import import_module

from benchmarks.work import Work


def sac(task: str, width: int, batch: int, steps: int) -> Work:
    settings = {"batch_size": batch, "policy_kwargs": {"net_arch": [width, width]}, "device": "cpu"}
    model = import_module("stable_baselines3").SAC("MlpPolicy", task, **settings)

    def learn() -> float:
        model.learn(steps, reset_num_timesteps=False)
        return steps

    learn()  # its first steps are random, and have no updates
    return Work(learn)
