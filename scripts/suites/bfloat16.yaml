# Whether bfloat16 products learn as well as float32 ones, five seeds each.
# It needs --data FOLDER, which holds the datasets that docs/studies.md names.
seeds: [1]
arms:
  float32: []
  bfloat16: [agent.compute_dtype=bfloat16]
tasks:
  SAC, Pendulum:
    config: [pbt-sac-pendulum, grid.seeds=5, pbt.rounds=1, pbt.updates_per_round=3000, fitness.episodes=300]
  ReBRAC, random file:
    config: [pbt-rebrac-pendulum, data.path=$DATA/d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5, grid.seeds=5, pbt.rounds=1, pbt.updates_per_round=3000, fitness.episodes=300]
  IQL, imitation's expert:
    config: [pbt-iql-pendulum, data.path=$DATA/imitation-pendulum/final.npz, grid.seeds=5, pbt.rounds=1, pbt.updates_per_round=3000, fitness.episodes=300]
