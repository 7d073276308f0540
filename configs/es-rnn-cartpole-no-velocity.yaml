description: OpenES evolves an RNN on CartPole from position and angle only, which needs memory
env: gymnax:CartPole-v1
env_options:
  hide_obs: [1, 3]
population:
  size: 128
agent:
  name: rnn
evolution:
  strategy: open_es
  generations: 600
  episodes: 2
  settings:
    std_init: 0.1
    learning_rate: 0.015
fitness:
  episodes: 32
  test_episodes: 500
