# `auto` against one agent, random search and PBT, each with the same updates, steps and scoring episodes.
# Tasks that are set aside are run only to report. One that prompts a change joins the others.
seeds: [1, 2, 3, 4, 5]
table: leads
arms: {auto: [], one agent: [], random search: [], PBT: []}
tasks:
  reacher:
    config: [auto, env=gymnax:Reacher-misc, budget.updates=16000, fitness.test_episodes=500]
  mountain-car:
    config: [auto, env=gymnax:MountainCarContinuous-v0, budget.updates=16000, fitness.test_episodes=500]
  reactor:
    config: [auto, env=python:suites.envs.Reactor, budget.updates=16000, fitness.test_episodes=500]
  hopper:
    config: [auto, env=brax:hopper, env_options.backend=spring, budget.updates=80000, fitness.test_episodes=64]
  pendulum-random:
    config: [auto, env=gymnax:Pendulum-v1, budget.updates=16000, fitness.test_episodes=500, data.path=$DATASET]
    dataset: {kind: random, episodes: 200}
  pendulum-expert:
    config: [auto, env=gymnax:Pendulum-v1, budget.updates=16000, fitness.test_episodes=500, data.path=$DATASET]
    dataset: {kind: expert, episodes: 30}
  mountain-car-replay:
    config: [auto, env=gymnax:MountainCarContinuous-v0, budget.updates=16000, fitness.test_episodes=500, data.path=$DATASET]
    dataset: {kind: replay, episodes: 100}
  reactor-narrow:
    config: [auto, env=python:suites.envs.Reactor, budget.updates=16000, fitness.test_episodes=500, data.path=$DATASET]
    dataset: {kind: narrow, episodes: 200}
  swing-up-replay:
    config: [auto, env=python:suites.envs.SwingUp, budget.updates=16000, fitness.test_episodes=500, data.path=$DATASET]
    dataset: {kind: replay, episodes: 100}
  reactor-random:
    config: [auto, env=python:suites.envs.Reactor, budget.updates=16000, fitness.test_episodes=500, data.path=$DATASET]
    dataset: {kind: random, episodes: 200}
  acrobot:
    config: [auto, env=gymnax:Acrobot-v1, budget.updates=16000, fitness.test_episodes=500]
  discrete-mountain-car:
    config: [auto, env=gymnax:MountainCar-v0, budget.updates=16000, fitness.test_episodes=500]
  cartpole-no-velocity:
    config: [auto, env=gymnax:CartPole-v1, "env_options.hide_obs=[1, 3]", budget.updates=16000, fitness.test_episodes=500]
  cartpole-random:
    config: [auto, env=gymnax:CartPole-v1, budget.updates=16000, fitness.test_episodes=500, data.path=$DATASET]
    dataset: {kind: random, episodes: 2000}
  acrobot-replay:
    config: [auto, env=gymnax:Acrobot-v1, budget.updates=16000, fitness.test_episodes=500, data.path=$DATASET]
    dataset: {kind: replay, episodes: 100}
  cartpole-expert:
    config: [auto, env=gymnax:CartPole-v1, budget.updates=16000, fitness.test_episodes=500, data.path=$DATASET]
    dataset: {kind: expert, episodes: 30}
  swing-up:
    config: [auto, env=python:suites.envs.SwingUp, budget.updates=16000, fitness.test_episodes=500]
    set_aside: true
  halfcheetah:
    config: [auto, env=brax:halfcheetah, env_options.backend=spring, budget.updates=80000, fitness.test_episodes=64]
    set_aside: true
  reacher-expert:
    config: [auto, env=gymnax:Reacher-misc, budget.updates=16000, fitness.test_episodes=500, data.path=$DATASET]
    dataset: {kind: expert, episodes: 100}
    set_aside: true
  reacher-replay:
    config: [auto, env=gymnax:Reacher-misc, budget.updates=16000, fitness.test_episodes=500, data.path=$DATASET]
    dataset: {kind: replay, episodes: 300}
    set_aside: true
  four-rooms:
    config: [auto, env=gymnax:FourRooms-misc, budget.updates=16000, fitness.test_episodes=500]
    set_aside: true
  catch:
    config: [auto, env=gymnax:Catch-bsuite, budget.updates=16000, fitness.test_episodes=500]
    set_aside: true
  freeway:
    config: [auto, env=gymnax:Freeway-MinAtar, budget.updates=16000, fitness.test_episodes=32]
    set_aside: true
  catch-random:
    config: [auto, env=gymnax:Catch-bsuite, budget.updates=16000, fitness.test_episodes=500, data.path=$DATASET]
    dataset: {kind: random, episodes: 2000}
    set_aside: true
