description: OpenES evolves an RNN on Pendulum
env: gymnax:Pendulum-v1
population:
  size: 128
agent:
  name: rnn
evolution:
  strategy: open_es
  generations: 400
  episodes: 4
  settings:
    std_init: 0.05
    learning_rate: 0.02
fitness:
  episodes: 32
  test_episodes: 1000
