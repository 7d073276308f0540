description: ReBRAC's published settings for D4RL hopper-medium-v2; needs data.path
env: null  # no JAX version of this simulator, so members are seeds and are not ranked
population:
  size: 4
fitness:
  method: none
data:
  path: null
  action_low: -1
  action_high: 1
agent:
  name: rebrac
  actor_bc: 0.01
  critic_bc: 0.01
  actor_lr: 1e-3
  critic_lr: 1e-3
  batch_size: 1024
pbt:
  rounds: 200
  updates_per_round: 5000
  exploit: none
