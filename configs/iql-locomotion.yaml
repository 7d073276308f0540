description: IQL's published settings for D4RL locomotion; needs data.path
# Minari's data names its environment. For a D4RL file, set env=gymnasium:Hopper-v5 or the like.
env: auto
population:
  size: 4
fitness:
  episodes: 10
  test_episodes: 100
data:
  path: null
  normalize_obs: true
  reward_scale: return_range
agent:
  name: iql
pbt:
  rounds: 200
  updates_per_round: 5000
  exploit: none  # the members are seeds
