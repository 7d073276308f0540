# How well `auto` chooses with no simulator. It trains on a log, and every member is then scored in the true simulator.
# The logs that are set aside were named before any tuning.
seeds: [1, 2, 3, 4, 5]
table: verdicts
arms: {auto: [auto, env=null, budget.updates=24000]}
tasks:
  reactor: {plant: reactor}
  dead-time: {plant: dead-time}
  two-taps: {plant: two-taps, set_aside: true}
  quiet: {plant: quiet}
  pendulum-random:
    config: [data.path=$DATA/d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5]
    true_env: gymnax:Pendulum-v1
  pendulum-replay:
    config: [data.path=$DATA/d3rlpy-pendulum-replay/pendulum_v1.1.0.h5]
    true_env: gymnax:Pendulum-v1
    set_aside: true
  pendulum-expert:
    config: [data.path=$DATA/imitation-pendulum/final.npz]
    true_env: gymnax:Pendulum-v1
  cartpole-random:
    config: [data.path=$DATA/d3rlpy-cartpole-random/cartpole_random_v1.1.0.h5]
    true_env: gymnax:CartPole-v1
  cartpole-replay:
    config: [data.path=$DATA/d3rlpy-cartpole-replay/cartpole_v1.1.0.h5]
    true_env: gymnax:CartPole-v1
    set_aside: true
  cartpole-expert:
    config: [data.path=$DATA/imitation-cartpole/final.npz]
    true_env: gymnax:CartPole-v1
