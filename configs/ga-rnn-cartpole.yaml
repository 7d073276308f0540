description: A genetic algorithm evolves an RNN on CartPole
env: gymnax:CartPole-v1
population:
  size: 128
agent:
  name: rnn
evolution:
  strategy: ga
  generations: 200
  episodes: 2
  mutation_std: 0.03
fitness:
  episodes: 32
  test_episodes: 500
