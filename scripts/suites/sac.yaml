# SAC's two critics and two networks, five seeds each, every seed with its own buffer and a learned temperature.
seeds: [1]
arms:
  categorical, mlp: []
  scalar, mlp: [agent.critic=scalar]
  categorical, flash: [agent.network=flash, "agent.hidden_sizes=[32]", "agent.actor_hidden_sizes=[32]"]
tasks:
  Pendulum, 800 updates:
    config: [pbt-sac-pendulum, grid.seeds=5, pbt.rounds=1, pbt.updates_per_round=800, fitness.episodes=300]
  Pendulum, 3,000 updates:
    config: [pbt-sac-pendulum, grid.seeds=5, pbt.rounds=1, pbt.updates_per_round=3000, fitness.episodes=300]
