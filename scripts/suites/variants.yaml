# ReBRAC and IQL with their variants, five seeds each, on the presets' fixed settings and the agents' defaults.
# It needs --data FOLDER, which holds the datasets that docs/studies.md names.
seeds: [1]
arms:
  ReBRAC: [pbt-rebrac-pendulum, "grid.values.variant=[default, asm-acbc, dabt-tbc, es]", pbt.updates_per_round=3000]
  IQL: [pbt-iql-pendulum, "grid.values.variant=[default, ca, sa]", pbt.updates_per_round=3000]
tasks:
  Pendulum, replay file:
    config: [data.path=$DATA/d3rlpy-pendulum-replay/pendulum_v1.1.0.h5, grid.seeds=5, pbt.rounds=1, fitness.episodes=300]
  Pendulum, random file:
    config: [data.path=$DATA/d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5, grid.seeds=5, pbt.rounds=1, fitness.episodes=300]
  Pendulum, imitation's expert:
    config: [data.path=$DATA/imitation-pendulum/final.npz, grid.seeds=5, pbt.rounds=1, fitness.episodes=300]
  Adroit door, human:
    config: [data.path=$DATA/minari-door-human/D4RL/door/human-v2, env=auto, grid.seeds=5, pbt.rounds=1, fitness.episodes=10, fitness.test_episodes=2]
