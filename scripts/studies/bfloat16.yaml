# Whether bfloat16 products learn as well as float32 ones. It needs the datasets that docs/results.md names, under data/.
seeds: 5
shared: {population.size: 1, pbt.space: null, pbt.rounds: 6, pbt.updates_per_round: 500}
configs:
  float32: {}
  bfloat16: {agent.compute_dtype: bfloat16}
tasks:
  SAC, Pendulum: {base: pbt-sac-pendulum}
  ReBRAC, random file: {base: pbt-rebrac-pendulum, data.path: data/d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5}
  IQL, expert file: {base: pbt-iql-pendulum, data.path: data/imitation-pendulum/final.npz}
