description: PBT over SAC with a categorical critic, on brax's inverted pendulum
base: pbt-sac-pendulum
env: brax:inverted_pendulum
env_options:
  backend: generalized
online:
  random_steps: 50
pbt:
  rounds: 10
  updates_per_round: 400
fitness:
  episodes: 8
  test_episodes: 100
