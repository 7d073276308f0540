# The presets' PBT against random search, and against one agent on default settings.
# That one has the population's whole budget of updates, environment steps and evaluation episodes.
seeds: 5
shared: {pbt.rounds: 16, fitness.episodes: 16}
configs:
  PBT: {}
  PBT, warm-up of 1: {pbt.warmup_rounds: 1}
  random search: {pbt.exploit: none}
  one agent: {population.size: 1}
tasks:
  SAC, Pendulum:
    base: pbt-sac-pendulum
    agent: {peak_lr: 3e-4, batch_size: 64}
    pbt.space.actor_loss_weight: {low: 0.01, high: 10, scale: log}
    pbt.space.critic_loss_weight: {low: 0.01, high: 10, scale: log}
    pbt.updates_per_round: 150
  IQL, replay file:
    base: pbt-iql-pendulum
    data.path: data/d3rlpy-pendulum-replay/pendulum_v1.1.0.h5
    pbt.updates_per_round: 50
  ReBRAC, random file:
    base: pbt-rebrac-pendulum
    data.path: data/d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5
    pbt.updates_per_round: 40
  SAC, hopper:
    base: pbt-sac-hopper
    pbt.space:
      discount_g: {low: 2, high: 12}
      target_sigma: {low: 0.05, high: 0.5, scale: log}
      actor_loss_weight: {low: 0.01, high: 10, scale: log}
      critic_loss_weight: {low: 0.01, high: 10, scale: log}
    pbt.updates_per_round: 400
    fitness: {episodes: 4, test_episodes: 32}
overrides:
  SAC, hopper:
    one agent: {pbt.space: null, pbt.updates_per_round: 3200, online.random_steps: 800, fitness.episodes: 32}
  SAC, Pendulum:
    one agent: {pbt.space: null, pbt.updates_per_round: 1200, online.random_steps: 1600, fitness.episodes: 128}
  IQL, replay file:
    one agent: {pbt.space: null, pbt.updates_per_round: 400, fitness.episodes: 128}
  ReBRAC, random file:
    one agent: {pbt.space: null, pbt.updates_per_round: 320, fitness.episodes: 128}
