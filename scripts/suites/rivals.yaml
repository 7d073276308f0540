# Each hand-tuned preset, and `auto` with the wall time that the preset took and 30 s more. Against Stable-Baselines3's
# SAC with RL Zoo's settings, `auto` has a fifth of its time, less 15% to spare. One preset needs the playground extra.
seeds: [1]
timed: true
tasks:
  pbt-sac-pendulum:
    arms:
      preset: [pbt-sac-pendulum]
      auto: [auto, env=gymnax:Pendulum-v1, budget.minutes=1.0]
  pbt-rebrac-pendulum:
    arms:
      preset: [pbt-rebrac-pendulum]
      auto: [auto, env=gymnax:Pendulum-v1, data.collect_episodes=200, budget.minutes=1.43]
  pbt-sac-inverted-pendulum:
    arms:
      preset: [pbt-sac-inverted-pendulum]
      auto: [auto, env=brax:inverted_pendulum, env_options.backend=generalized, budget.minutes=2.17]
  pbt-sac-hopper:
    arms:
      preset: [pbt-sac-hopper]
      auto: [auto, env=brax:hopper, env_options.backend=spring, budget.minutes=9.62]
  pbt-sac-cartpole-balance:
    arms:
      preset: [pbt-sac-cartpole-balance]
      auto: [auto, env=playground:CartpoleBalance, budget.minutes=1.97]
  ga-rnn-cartpole:
    arms:
      preset: [ga-rnn-cartpole]
      auto: [auto, env=gymnax:CartPole-v1, budget.minutes=0.83]
  ga-rnn-acrobot:
    arms:
      preset: [ga-rnn-acrobot]
      auto: [auto, env=gymnax:Acrobot-v1, budget.minutes=1.5]
  es-rnn-cartpole-no-velocity:
    arms:
      preset: [es-rnn-cartpole-no-velocity]
      auto: [auto, env=gymnax:CartPole-v1, "env_options.hide_obs=[1, 3]", budget.minutes=1.4]
  Pendulum-v1:
    arms:
      Stable-Baselines3: [rl_zoo3, env=Pendulum-v1]
      auto: [auto, env=gymnax:Pendulum-v1, budget.minutes=1.07]
  MountainCarContinuous-v0:
    arms:
      Stable-Baselines3: [rl_zoo3, env=MountainCarContinuous-v0]
      auto: [auto, env=gymnax:MountainCarContinuous-v0, budget.minutes=1.13]
