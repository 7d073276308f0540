# `auto` against one agent, random search and plain PBT, each with the same updates and the same play-off.
# Tasks that are set aside are run only to report. One that prompts a change joins the others.
seeds: 5
shared: {budget.updates: 16000, fitness.test_episodes: 500}
configs:
  auto: {}
  one agent: {population.size: 1}
  PBT:
    race.survivors: null
    pbt.resample_probability: 0.1
    pbt.starts: &drawn  # members explore in several ways, as auto's do, and draw all that is searched
      [{}, {noise_stretch: 2, noise_floor: 0.5}, {}, {}, {}, {},
       {noise_stretch: 5, noise_floor: 0.5}, {noise_stretch: 20, noise_floor: 1}]
  # It is PBT that never leaves its warm-up, so that the two share their compiled programs.
  random search: {race.survivors: null, pbt.starts: *drawn, pbt.warmup_rounds: 1000000}
tasks:
  reacher: {env: "gymnax:Reacher-misc"}
  mountain-car: {env: "gymnax:MountainCarContinuous-v0"}
  reactor: {env: "python:tasks.envs.Reactor"}
  hopper: {env: "brax:hopper", env_options.backend: spring, budget.updates: 80000, fitness.test_episodes: 64}
  acrobot: {env: "gymnax:Acrobot-v1"}
  discrete-mountain-car: {env: "gymnax:MountainCar-v0"}
  cartpole-no-velocity: {env: "gymnax:CartPole-v1", env_options.hide_obs: [1, 3]}
  swing-up (set aside): {env: "python:tasks.envs.SwingUp"}
  halfcheetah (set aside):
    {env: "brax:halfcheetah", env_options.backend: spring, budget.updates: 80000, fitness.test_episodes: 64}
  four-rooms (set aside): {env: "gymnax:FourRooms-misc"}
  catch (set aside): {env: "gymnax:Catch-bsuite"}
  freeway (set aside): {env: "gymnax:Freeway-MinAtar", fitness.test_episodes: 32}
overrides:
  freeway (set aside):  # auto takes PPO here
    PBT: {pbt.starts: []}
    random search: {pbt.starts: []}
reference_scores:  # 0 is the better of random and constant actions, and 1 is the best run that was known
  reacher: [16.24, 68.53]
  mountain-car: [0, 98.53]
  reactor: [-357.3, -8.121]
  hopper: [990.4, 1791]
  acrobot: [-498.3, -76.43]
  discrete-mountain-car: [-200, -98.44]
  cartpole-no-velocity: [22.47, 500]
  swing-up (set aside): [0, 290.7]
  halfcheetah (set aside): [-0.9332, 3274]
  four-rooms (set aside): [0.4344, 1]
  catch (set aside): [-0.45, 1]
  freeway (set aside): [17.61, 67.03]
