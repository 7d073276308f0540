# PBT against random search, and against one agent on default settings with the population's whole budget of updates,
# environment steps and evaluation episodes. It needs --data FOLDER, which holds d3rlpy's Pendulum files.
seeds: [1, 2, 3, 4, 5]
arms:
  PBT: []
  random search: [pbt.exploit=none]
tasks:
  SAC, Pendulum:
    config:
      - pbt-sac-pendulum
      - agent.peak_lr=3e-4
      - agent.batch_size=64
      - "pbt.space.actor_loss_weight={low: 0.01, high: 10, scale: log}"
      - "pbt.space.critic_loss_weight={low: 0.01, high: 10, scale: log}"
      - pbt.rounds=16
      - pbt.updates_per_round=150
      - fitness.episodes=16
    arms:
      PBT, warm-up of 1: [pbt.warmup_rounds=1]
      one agent: [population.size=1, pbt.space=null, pbt.updates_per_round=1200, online.random_steps=1600, fitness.episodes=128]
  IQL, replay file:
    config: [pbt-iql-pendulum, data.path=$DATA/d3rlpy-pendulum-replay/pendulum_v1.1.0.h5, pbt.rounds=16, pbt.updates_per_round=50, fitness.episodes=16]
    arms:
      PBT, warm-up of 1: [pbt.warmup_rounds=1]
      one agent: [population.size=1, pbt.space=null, pbt.updates_per_round=400, fitness.episodes=128]
  ReBRAC, random file:
    config: [pbt-rebrac-pendulum, data.path=$DATA/d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5, pbt.rounds=16, pbt.updates_per_round=40, fitness.episodes=16]
    arms:
      PBT, warm-up of 1: [pbt.warmup_rounds=1]
      one agent: [population.size=1, pbt.space=null, pbt.updates_per_round=320, fitness.episodes=128]
  SAC, hopper:
    config:
      - pbt-sac-hopper
      - "pbt.space={discount_g: {low: 2, high: 12}, target_sigma: {low: 0.05, high: 0.5, scale: log}}"
      - "pbt.space.actor_loss_weight={low: 0.01, high: 10, scale: log}"
      - "pbt.space.critic_loss_weight={low: 0.01, high: 10, scale: log}"
      - population.size=4
      - pbt.rounds=20
      - pbt.warmup_rounds=null
      - pbt.updates_per_round=750
      - fitness.episodes=4
      - fitness.test_episodes=32
    arms:
      one agent: [population.size=1, pbt.space=null, pbt.updates_per_round=3000, online.random_steps=400, fitness.episodes=16]
  SAC, halfcheetah:
    config:
      - pbt-sac-hopper
      - env=brax:halfcheetah
      - env_options.max_steps=200
      - agent.v_min=-5
      - agent.batch_size=64
      - online.num_envs=4
      - "pbt.space={discount_g: {low: 2, high: 12}, target_sigma: {low: 0.05, high: 0.5, scale: log}}"
      - "pbt.space.actor_loss_weight={low: 0.01, high: 10, scale: log}"
      - "pbt.space.critic_loss_weight={low: 0.01, high: 10, scale: log}"
      - pbt.rounds=16
      - pbt.warmup_rounds=null
      - pbt.updates_per_round=400
      - fitness.episodes=4
      - fitness.test_episodes=32
    arms:
      one agent: [population.size=1, pbt.space=null, pbt.updates_per_round=3200, online.random_steps=800, fitness.episodes=32]
