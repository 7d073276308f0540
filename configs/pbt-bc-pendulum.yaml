description: Behaviour cloning of a Pendulum dataset (data.path), as a baseline for the offline agents
env: gymnax:Pendulum-v1
population:
  size: 4
data:
  collect_episodes: 200
  normalize_obs: true
agent:
  name: bc
  hidden_sizes: [64, 64]
  batch_size: 128
pbt:
  rounds: 20
  updates_per_round: 1000
  space:
    actor_lr: {low: 3e-4, high: 1e-2, scale: log}
fitness:
  episodes: 128
  test_episodes: 1000
