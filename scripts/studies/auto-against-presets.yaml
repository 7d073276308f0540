# Each hand-tuned preset, and `auto` with about the time that the preset takes on 2 cores and 30 s more.
seeds: 1
cold: true
configs: {preset: {}, auto: {}}
tasks:
  pbt-sac-pendulum: {}
  pbt-rebrac-pendulum: {}
  pbt-sac-inverted-pendulum: {}
  pbt-sac-hopper: {}
  pbt-sac-cartpole-balance: {}
  ga-rnn-cartpole: {}
  ga-rnn-acrobot: {}
  es-rnn-cartpole-no-velocity: {}
overrides:
  pbt-sac-pendulum:
    preset: {base: pbt-sac-pendulum}
    auto: {env: "gymnax:Pendulum-v1", budget.minutes: 1.0}
  pbt-rebrac-pendulum:
    preset: {base: pbt-rebrac-pendulum}
    auto: {env: "gymnax:Pendulum-v1", data.collect_episodes: 200, budget.minutes: 1.43}
  pbt-sac-inverted-pendulum:
    preset: {base: pbt-sac-inverted-pendulum}
    auto: {env: "brax:inverted_pendulum", env_options.backend: generalized, budget.minutes: 2.17}
  pbt-sac-hopper:
    preset: {base: pbt-sac-hopper}
    auto: {env: "brax:hopper", env_options.backend: spring, budget.minutes: 9.62}
  pbt-sac-cartpole-balance:
    preset: {base: pbt-sac-cartpole-balance}
    auto: {env: "playground:CartpoleBalance", budget.minutes: 1.97}
  ga-rnn-cartpole:
    preset: {base: ga-rnn-cartpole}
    auto: {env: "gymnax:CartPole-v1", budget.minutes: 0.83}
  ga-rnn-acrobot:
    preset: {base: ga-rnn-acrobot}
    auto: {env: "gymnax:Acrobot-v1", budget.minutes: 1.5}
  es-rnn-cartpole-no-velocity:
    preset: {base: es-rnn-cartpole-no-velocity}
    auto: {env: "gymnax:CartPole-v1", env_options.hide_obs: [1, 3], budget.minutes: 1.4}
