description: ReBRAC's published settings for D4RL maze2d (umaze, medium, large); needs data.path
# Minari's pointmaze data names its environment. D4RL's own files do not fit Gymnasium's mazes, so FQE ranks those.
env: auto
population:
  size: 4
fitness:
  episodes: 10
  test_episodes: 100
data:
  path: null
agent:
  name: rebrac
  actor_bc: 0.003
  critic_bc: 0.001
  actor_lr: 3e-4
  critic_lr: 3e-4
  batch_size: 256
pbt:
  rounds: 200
  updates_per_round: 5000
  exploit: none  # the members are seeds
