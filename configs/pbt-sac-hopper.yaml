description: PBT over SAC on brax's hopper (spring backend), sized for two cores
env: brax:hopper
env_options:
  backend: spring
population:
  size: 4
agent:
  name: sac
  hidden_sizes: [64, 64]
  batch_size: 128
  num_bins: 51
  n_step: 8
  peak_lr: 2e-3
  end_lr: 1e-4  # at a high rate the gait comes and goes from round to round
  tau: 0.05
online:
  num_envs: 16
  updates_per_step: 2
  random_steps: 100
  buffer_size: 1_000_000
pbt:
  rounds: 40
  updates_per_round: 1000
  space:
    discount_g: {low: 5, high: 7}
    target_sigma: {low: 0.15, high: 0.45, scale: log}
    actor_loss_weight: {low: 0.1, high: 2, scale: log}
    critic_loss_weight: {low: 0.3, high: 3, scale: log}
fitness:
  episodes: 8
  test_episodes: 100
