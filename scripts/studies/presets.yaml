# The presets as they are. One needs the playground extra.
seeds: 3
configs: {preset: {}}
tasks:
  pbt-sac-pendulum: {base: pbt-sac-pendulum}
  pbt-paramsac-pendulum: {base: pbt-paramsac-pendulum}
  pbt-ppo-cartpole: {base: pbt-ppo-cartpole}
  pbt-rebrac-pendulum, random file: {base: pbt-rebrac-pendulum, data.path: data/d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5}
  pbt-iql-pendulum, replay file: {base: pbt-iql-pendulum, data.path: data/d3rlpy-pendulum-replay/pendulum_v1.1.0.h5}
  pbt-bc-pendulum, expert file: {base: pbt-bc-pendulum, data.path: data/imitation-pendulum/final.npz}
  ga-rnn-cartpole: {base: ga-rnn-cartpole}
  ga-rnn-acrobot: {base: ga-rnn-acrobot}
  es-rnn-pendulum: {base: es-rnn-pendulum}
  es-rnn-cartpole-no-velocity: {base: es-rnn-cartpole-no-velocity}
  es-rnn-cartpole-no-velocity, with no recurrence: {base: es-rnn-cartpole-no-velocity, agent.network: mlp}
  pbt-sac-inverted-pendulum: {base: pbt-sac-inverted-pendulum}
  pbt-sac-cartpole-balance: {base: pbt-sac-cartpole-balance}
  pbt-sac-hopper: {base: pbt-sac-hopper}
  es-rnn-hopper: {base: es-rnn-hopper}
