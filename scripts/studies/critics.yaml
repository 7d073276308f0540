# SAC's two critics and two networks, with no search.
seeds: 5
shared: {base: pbt-sac-pendulum, population.size: 1, pbt.space: null, pbt.rounds: 15, pbt.updates_per_round: 200}
configs:
  categorical, mlp: {}
  scalar, mlp: {agent.critic: scalar}
  categorical, flash: {agent.network: flash, agent.hidden_sizes: [32], agent.actor_hidden_sizes: [32]}
tasks:
  Pendulum: gymnax:Pendulum-v1
