description: PBT over IQL on a Pendulum dataset (data.path), or on one that it collects
env: gymnax:Pendulum-v1
population:
  size: 8
data:
  collect_episodes: 200
  normalize_obs: true
  reward_scale: 0.1
agent:
  name: iql
  hidden_sizes: [64, 64, 64]
  batch_size: 128
  tau: 0.05
  actor_lr: 1e-3
  critic_lr: 1e-3
  value_lr: 1e-3
pbt:
  rounds: 20
  updates_per_round: 1250
  space:
    discount: {low: 0.95, high: 0.9975, scale: horizon}
    expectile: {low: 0.5, high: 0.95}
    beta: {low: 1, high: 100, scale: log}
    actor_loss_weight: {low: 0.2, high: 5, scale: log}
    critic_loss_weight: {low: 0.2, high: 5, scale: log}
fitness:
  episodes: 128
  test_episodes: 1000
