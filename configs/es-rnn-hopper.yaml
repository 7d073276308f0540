description: OpenES evolves an RNN on brax's hopper
env: brax:hopper
env_options:
  backend: spring
population:
  size: 128
agent:
  name: rnn
evolution:
  strategy: open_es
  generations: 200
  episodes: 1
  settings:
    std_init: 0.05
    learning_rate: 0.02
fitness:
  episodes: 4
  test_episodes: 100
