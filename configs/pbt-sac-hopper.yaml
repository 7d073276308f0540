description: PBT over SAC on brax's hopper (spring backend), sized for two cores
env: brax:hopper
env_options:
  backend: spring
population:
  size: 8
agent:
  name: sac
  hidden_sizes: [64, 64]
  batch_size: 128
  num_bins: 51
  n_step: 5
  normalize_obs: true
  v_min: -1  # returns are positive, so atoms below 0 are wasted
  peak_lr: 2e-3
  end_lr: 3e-5  # at a high rate the gait comes and goes from round to round
  tau: 0.05
online:
  num_envs: 16
  updates_per_step: 2
  random_steps: 100
  buffer_size: 1_000_000
pbt:
  rounds: 90
  updates_per_round: 1000
  warmup_rounds: 45  # until then, members that stand still outrank those that are learning to hop
  winner: best  # late in a run, a whole population can lose its gait
  space:
    discount: {low: 0.9918, high: 0.998, scale: horizon}  # the low ones run and fall, which shows the others more than standing
    target_sigma: {low: 0.1, high: 0.25, scale: log}
    actor_loss_weight: {low: 0.25, high: 1.5, scale: log}
    critic_loss_weight: {low: 0.5, high: 2.5, scale: log}
fitness:
  episodes: 16
  test_episodes: 100
