description: PBT over SAC with a categorical critic, on Pendulum
env: gymnax:Pendulum-v1
population:
  size: 8
agent:
  name: sac
  hidden_sizes: [64, 64]
  batch_size: 128
  num_bins: 51
  n_step: 3
  peak_lr: 3e-3
  tau: 0.1
online:
  num_envs: 4
  updates_per_step: 2
  random_steps: 200
  buffer_size: 200_000
pbt:
  rounds: 12
  updates_per_round: 100
  space:
    discount: {low: 0.865, high: 0.9999939, scale: horizon}
    log_alpha: {low: -5, high: 0}
    actor_loss_weight: {low: 0.1, high: 10, scale: log}
    critic_loss_weight: {low: 0.1, high: 10, scale: log}
fitness:
  episodes: 32
  test_episodes: 1000
