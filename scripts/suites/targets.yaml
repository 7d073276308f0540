# Scores that `auto` must reach within a time, on 2 cores, for four seeds in five. `no-memory` must stay under its own.
seeds: [1, 2, 3, 4, 5]
timed: true
arms: {auto: []}
tasks:
  pendulum:
    config: [auto, env=gymnax:Pendulum-v1, budget.minutes=3]
    target: -160
  mountain-car:
    config: [auto, env=gymnax:MountainCarContinuous-v0, budget.minutes=3]
    target: 90
  reacher:
    config: [auto, env=gymnax:Reacher-misc, budget.minutes=3]
    target: 66
  reactor:
    config: [auto, env=python:suites.envs.Reactor, budget.minutes=3]
    target: -20
  random-file:
    config: [auto, env=gymnax:Pendulum-v1, data.path=$DATA/d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5, budget.minutes=3]
    target: -160
  replay-file:
    config: [auto, env=gymnax:Pendulum-v1, data.path=$DATA/d3rlpy-pendulum-replay/pendulum_v1.1.0.h5, budget.minutes=3]
    target: -160
  expert-file:
    config: [auto, env=gymnax:Pendulum-v1, data.path=$DATA/imitation-pendulum/final.npz, budget.minutes=3]
    target: -175
  hopper:
    config: [auto, env=brax:hopper, env_options.backend=spring, budget.minutes=10]
    target: 2000
  cartpole:
    config: [auto, env=gymnax:CartPole-v1, budget.minutes=3]
    target: 490
  acrobot:
    config: [auto, env=gymnax:Acrobot-v1, budget.minutes=3]
    target: -85
  discrete-mountain-car:
    config: [auto, env=gymnax:MountainCar-v0, budget.minutes=3]
    target: -125
  cartpole-replay-file:
    config: [auto, env=gymnax:CartPole-v1, data.path=$DATA/d3rlpy-cartpole-replay/cartpole_v1.1.0.h5, budget.minutes=3]
    target: 450
  cartpole-random-file:
    config: [auto, env=gymnax:CartPole-v1, data.path=$DATA/d3rlpy-cartpole-random/cartpole_random_v1.1.0.h5, budget.minutes=3]
    target: 300
  cartpole-expert-file:
    config: [auto, env=gymnax:CartPole-v1, data.path=$DATA/imitation-cartpole/final.npz, budget.minutes=3]
    target: 480
  acrobot-file:
    config: [auto, env=gymnax:Acrobot-v1, data.path=$DATA/coach-acrobot-csv/acrobot_dataset.csv, budget.minutes=3]
    target: -120
  breakout:
    config: [auto, env=gymnax:Breakout-MinAtar, budget.minutes=15]
    target: 25
  memory:
    config: [auto, env=gymnax:CartPole-v1, "env_options.hide_obs=[1, 3]", agent.memory=gru, budget.minutes=5]
    target: 475
  no-memory:
    config: [auto, env=gymnax:CartPole-v1, "env_options.hide_obs=[1, 3]", agent.memory=none, budget.minutes=5]
    target: 100
  gymnasium-pendulum:
    config: [auto, env=gymnasium:Pendulum-v1, budget.minutes=3]
    target: -160
  gymnasium-cartpole:
    config: [auto, env=gymnasium:CartPole-v1, budget.minutes=3]
    target: 490
  gymnasium-reactor:
    config: [auto, env=gymnasium:suites.hosted:Reactor-v0, budget.minutes=3]
    target: -20
  lander:
    config: [auto, env=gymnasium:LunarLander-v3, budget.minutes=10]
    target: 200
  continuous-lander:
    config: [auto, env=gymnasium:LunarLanderContinuous-v3, budget.minutes=10]
    target: 200
  gymnasium-hopper:
    config: [auto, env=gymnasium:Hopper-v5, budget.minutes=20]
    target: 2000
  few-steps:
    config: [auto, env=gymnasium:Pendulum-v1, budget.env_steps=10000]
    target: -200
