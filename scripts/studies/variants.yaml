# ReBRAC and IQL with their variants, with no search. It needs the datasets that docs/results.md names, under data/.
seeds: 5
shared: {population.size: 1, pbt.space: null, pbt.rounds: 6, pbt.updates_per_round: 500}
configs:
  ReBRAC: {base: pbt-rebrac-pendulum}
  ReBRAC, asm-acbc: {base: pbt-rebrac-pendulum, agent.variant: asm-acbc}
  ReBRAC, dabt-tbc: {base: pbt-rebrac-pendulum, agent.variant: dabt-tbc}
  ReBRAC, es: {base: pbt-rebrac-pendulum, agent.variant: es}
  IQL: {base: pbt-iql-pendulum}
  IQL, ca: {base: pbt-iql-pendulum, agent.variant: ca}
  IQL, sa: {base: pbt-iql-pendulum, agent.variant: sa}
tasks:
  Pendulum, replay file: {data.path: data/d3rlpy-pendulum-replay/pendulum_v1.1.0.h5}
  Pendulum, random file: {data.path: data/d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5}
  Pendulum, expert file: {data.path: data/imitation-pendulum/final.npz}
  Adroit door:
    {data.path: data/minari-door-human/D4RL/door/human-v2, env: auto, fitness.episodes: 2, fitness.test_episodes: 10}
