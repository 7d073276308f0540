description: A genetic algorithm evolves an RNN on Acrobot
env: gymnax:Acrobot-v1
population:
  size: 128
agent:
  name: rnn
evolution:
  strategy: ga
  generations: 400
  episodes: 4
  mutation_std: 0.03
fitness:
  episodes: 32
  test_episodes: 500
