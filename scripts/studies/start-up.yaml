# How long a first run takes, with nothing compiled. The last two train for a single round.
seeds: 3
cold: true
configs: [auto]
tasks:
  The README's first command: {env: "gymnax:Pendulum-v1", budget.updates: 5000}
  Gymnasium's Hopper: {env: "gymnasium:Hopper-v5", pbt.rounds: 1}
  brax's hopper: {env: "brax:hopper", pbt.rounds: 1}
