description: ReBRAC's published settings for D4RL walker2d-medium-v2; needs data.path
env: gymnasium:Walker2d-v5
population:
  size: 4
fitness:
  episodes: 10
  test_episodes: 100
data:
  path: null
  reference_scores: walker2d
agent:
  name: rebrac
  actor_bc: 0.05
  critic_bc: 0.1
  actor_lr: 1e-3
  critic_lr: 1e-3
  batch_size: 1024
pbt:
  rounds: 200
  updates_per_round: 5000
  exploit: none  # the members are seeds
