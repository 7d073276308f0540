description: Untuned, for an accelerator. EvoRL's population of 80 with FlashSAC's network and batch, on brax's hopper
env: brax:hopper
env_options:
  backend: generalized
population:
  size: 80
agent:
  name: sac
  network: flash
  hidden_sizes: [256, 256]
  actor_hidden_sizes: [128, 128]
  batch_size: 2048
  n_step: 3
online:
  num_envs: 32
  updates_per_step: 1
  random_steps: 100
  buffer_size: 10_000_000
pbt:
  rounds: 200
  updates_per_round: 500
  space:
    discount: {low: 0.95, high: 0.99909, scale: horizon}
    target_sigma: {low: 0.05, high: 0.5, scale: log}
    actor_loss_weight: {low: 0.1, high: 10, scale: log}
    critic_loss_weight: {low: 0.1, high: 10, scale: log}
fitness:
  episodes: 16
  test_episodes: 500
checkpoint:
  every_seconds: 600  # each holds gigabytes
