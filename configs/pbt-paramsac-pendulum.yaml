description: EvoRL's PBT-ParamSAC on Pendulum, with its scalar critic, space and mutation rule
env: gymnax:Pendulum-v1
population:
  size: 8
agent:
  name: sac
  critic: scalar
  hidden_sizes: [64, 64]
  batch_size: 128
  loss_weighting: loss
  scale_rewards: false
  n_step: 1
  noise_repeat_max: 1
  peak_lr: 3e-4
  end_lr: 3e-4
  tau: 0.005
online:
  num_envs: 1
  updates_per_step: 1
  random_steps: 128
pbt:
  rounds: 30
  updates_per_round: 512
  warmup_rounds: 1
  explore: scale
  space:
    discount: {low: 0.865, high: 0.9999939, scale: horizon}
    log_alpha: {low: -5, high: 0}
    actor_loss_weight: {low: 0.01, high: 10, scale: log}
    critic_loss_weight: {low: 0.01, high: 10, scale: log}
fitness:
  episodes: 16
  test_episodes: 1000
