# Scores that `auto` should reach within a time, on 2 cores, for four seeds in five.
seeds: 5
cold: true
test_episodes: 100
shared: {budget.minutes: 3}
configs: [auto]
tasks:
  pendulum: {env: "gymnax:Pendulum-v1"}
  mountain-car: {env: "gymnax:MountainCarContinuous-v0"}
  reacher: {env: "gymnax:Reacher-misc"}
  reactor: {env: "python:tasks.envs.Reactor"}
  random-file: {env: "gymnax:Pendulum-v1", data.path: data/d3rlpy-pendulum-random/pendulum_random_v1.1.0.h5}
  replay-file: {env: "gymnax:Pendulum-v1", data.path: data/d3rlpy-pendulum-replay/pendulum_v1.1.0.h5}
  expert-file: {env: "gymnax:Pendulum-v1", data.path: data/imitation-pendulum/final.npz}
  hopper: {env: "brax:hopper", env_options.backend: spring, budget.minutes: 10}
  cartpole: {env: "gymnax:CartPole-v1"}
  acrobot: {env: "gymnax:Acrobot-v1"}
  discrete-mountain-car: {env: "gymnax:MountainCar-v0"}
  cartpole-replay-file: {env: "gymnax:CartPole-v1", data.path: data/d3rlpy-cartpole-replay/cartpole_v1.1.0.h5}
  cartpole-random-file: {env: "gymnax:CartPole-v1", data.path: data/d3rlpy-cartpole-random/cartpole_random_v1.1.0.h5}
  cartpole-expert-file: {env: "gymnax:CartPole-v1", data.path: data/imitation-cartpole/final.npz}
  acrobot-file: {env: "gymnax:Acrobot-v1", data.path: data/coach-acrobot-csv/acrobot_dataset.csv}
  breakout: {env: "gymnax:Breakout-MinAtar", budget.minutes: 15}
  memory: {env: "gymnax:CartPole-v1", env_options.hide_obs: [1, 3], agent.memory: gru, budget.minutes: 5}
  gymnasium-pendulum: {env: "gymnasium:Pendulum-v1"}
  gymnasium-cartpole: {env: "gymnasium:CartPole-v1"}
  gymnasium-reactor: {env: "gymnasium:tasks.hosted:Reactor-v0"}
  lander: {env: "gymnasium:LunarLander-v3", budget.minutes: 10}
  continuous-lander: {env: "gymnasium:LunarLanderContinuous-v3", budget.minutes: 10}
  gymnasium-hopper: {env: "gymnasium:Hopper-v5", budget.minutes: 20}
  few-steps: {env: "gymnasium:Pendulum-v1", budget.minutes: null, budget.env_steps: 10000}
reference_scores:  # 1 is the target, and 0 is a poor score
  pendulum: [-1200, -160]
  mountain-car: [0, 90]
  reacher: [0, 66]
  reactor: [-1000, -20]
  random-file: [-1200, -160]
  replay-file: [-1200, -160]
  expert-file: [-1200, -175]
  hopper: [0, 2000]
  cartpole: [0, 490]
  acrobot: [-500, -85]
  discrete-mountain-car: [-200, -125]
  cartpole-replay-file: [0, 450]
  cartpole-random-file: [0, 300]
  cartpole-expert-file: [0, 480]
  acrobot-file: [-500, -120]
  breakout: [0, 25]
  memory: [0, 475]
  gymnasium-pendulum: [-1200, -160]
  gymnasium-cartpole: [0, 490]
  gymnasium-reactor: [-1000, -20]
  lander: [-200, 200]
  continuous-lander: [-200, 200]
  gymnasium-hopper: [0, 2000]
  few-steps: [-1200, -200]
