description: PBT over ReBRAC on a Pendulum dataset (data.path), or on one that it collects
env: gymnax:Pendulum-v1
population:
  size: 8
data:
  collect_episodes: 200
  normalize_obs: true
  reward_scale: 0.1
agent:
  name: rebrac
  hidden_sizes: [64, 64, 64]
  batch_size: 128
  tau: 0.05
pbt:
  rounds: 20
  updates_per_round: 500
  space:
    discount: {low: 0.95, high: 0.9975, scale: horizon}
    actor_bc: {low: 1e-4, high: 1, scale: log}
    critic_bc: {low: 1e-4, high: 0.1, scale: log}
    actor_loss_weight: {low: 0.2, high: 5, scale: log}
    critic_loss_weight: {low: 0.2, high: 5, scale: log}
fitness:
  episodes: 128
  test_episodes: 1000
