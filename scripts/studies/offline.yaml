# The comparison of easy.yaml, on datasets that scripts/make_datasets.py records. Members are scored in the simulator.
seeds: 5
shared: {budget.updates: 16000, fitness.test_episodes: 500}
configs:
  auto: {}
  one agent: {population.size: 1}
  PBT:
    race.survivors: null
    pbt.resample_probability: 0.1
    pbt.starts: &algorithms  # those of auto's members, whose values are drawn
      [{algorithm: iql}, {algorithm: iql}, {algorithm: bc}, {algorithm: rebrac},
       {algorithm: rebrac}, {algorithm: rebrac}, {algorithm: rebrac}, {algorithm: rebrac}]
  random search: {race.survivors: null, pbt.starts: *algorithms, pbt.warmup_rounds: 1000000}
tasks:
  pendulum-random: {env: "gymnax:Pendulum-v1", data.path: data/own/pendulum-random.npz}
  pendulum-expert: {env: "gymnax:Pendulum-v1", data.path: data/own/pendulum-expert.npz}
  mountain-car-replay: {env: "gymnax:MountainCarContinuous-v0", data.path: data/own/mountain-car-replay.npz}
  reactor-narrow: {env: "python:tasks.envs.Reactor", data.path: data/own/reactor-narrow.npz}
  swing-up-replay: {env: "python:tasks.envs.SwingUp", data.path: data/own/swing-up-replay.npz}
  reactor-random: {env: "python:tasks.envs.Reactor", data.path: data/own/reactor-random.npz}
  cartpole-random: {env: "gymnax:CartPole-v1", data.path: data/own/cartpole-random.npz}
  acrobot-replay: {env: "gymnax:Acrobot-v1", data.path: data/own/acrobot-replay.npz}
  cartpole-expert: {env: "gymnax:CartPole-v1", data.path: data/own/cartpole-expert.npz}
  reacher-expert (set aside): {env: "gymnax:Reacher-misc", data.path: data/own/reacher-expert.npz}
  reacher-replay (set aside): {env: "gymnax:Reacher-misc", data.path: data/own/reacher-replay.npz}
  catch-random (set aside): {env: "gymnax:Catch-bsuite", data.path: data/own/catch-random.npz}
overrides:
  cartpole-random: &discrete  # ReBRAC cannot take such actions
    PBT: &without-rebrac
      pbt.starts:
        [{algorithm: iql}, {algorithm: iql}, {algorithm: bc}, {algorithm: iql},
         {algorithm: iql}, {algorithm: iql}, {algorithm: iql}, {algorithm: iql}]
    random search: *without-rebrac
  acrobot-replay: *discrete
  cartpole-expert: *discrete
  catch-random (set aside): *discrete
reference_scores:  # 0 is the better of random and constant actions, and 1 is the best run that was known
  pendulum-random: [-1232, -146.8]
  pendulum-expert: [-1232, -146.8]
  mountain-car-replay: [0, 98.64]
  reactor-narrow: [-357.3, -8.588]
  swing-up-replay: [0, 284.6]
  reactor-random: [-357.3, -8.49]
  cartpole-random: [22.47, 500]
  acrobot-replay: [-498.3, -78.55]
  cartpole-expert: [22.47, 500]
  reacher-expert (set aside): [16.24, 64.6]
  reacher-replay (set aside): [16.24, 59.84]
  catch-random (set aside): [-0.45, 1]
