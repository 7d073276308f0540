description: IQL with its published defaults and actor dropout, for Adroit; needs data.path
# Minari's data names its environment. For a D4RL file, set env=gymnasium:AdroitHandDoor-v1 or the like.
env: auto
population:
  size: 4
fitness:
  episodes: 10
  test_episodes: 100
data:
  path: null
  normalize_obs: true
agent:
  name: iql
  dropout: 0.1
pbt:
  rounds: 200
  updates_per_round: 5000
  exploit: none  # the members are seeds
