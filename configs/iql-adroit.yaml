description: IQL with its published defaults and actor dropout, for Adroit; needs data.path
env: null  # no JAX version of this simulator, so members are seeds and are not ranked
population:
  size: 4
fitness:
  method: none
data:
  path: null
  action_low: -1
  action_high: 1
  normalize_obs: true
agent:
  name: iql
  dropout: 0.1
pbt:
  rounds: 200
  updates_per_round: 5000
  exploit: none
