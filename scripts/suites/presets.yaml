# The presets as they are. `first` is the README's first command.
seeds: [1, 2, 3, 4, 5]
timed: true
arms: {preset: []}
tasks:
  first: {config: [auto, env=gymnax:Pendulum-v1, budget.updates=5000]}
  pbt-sac-pendulum: {config: [pbt-sac-pendulum]}
  pbt-paramsac-pendulum: {config: [pbt-paramsac-pendulum]}
  pbt-sac-hopper: {config: [pbt-sac-hopper]}
  pbt-sac-cartpole-balance: {config: [pbt-sac-cartpole-balance]}
  pbt-sac-inverted-pendulum: {config: [pbt-sac-inverted-pendulum]}
  ga-rnn-cartpole: {config: [ga-rnn-cartpole]}
  ga-rnn-acrobot: {config: [ga-rnn-acrobot]}
  es-rnn-pendulum: {config: [es-rnn-pendulum]}
  es-rnn-hopper: {config: [es-rnn-hopper]}
  pbt-rebrac-pendulum: {config: [pbt-rebrac-pendulum, data.path=$DATA/d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5]}
  pbt-iql-pendulum: {config: [pbt-iql-pendulum, data.path=$DATA/d3rlpy-pendulum-replay/pendulum_v1.1.0.h5]}
  pbt-bc-pendulum:
    config: [pbt-bc-pendulum]
    arms:
      preset: [data.path=$DATA/imitation-pendulum/final.npz]
      random file: [data.path=$DATA/d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5]
  es-rnn-cartpole-no-velocity:
    config: [es-rnn-cartpole-no-velocity]
    arms: {no recurrence: [agent.network=mlp]}
