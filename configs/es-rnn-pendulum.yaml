description: OpenES evolves an RNN on Pendulum
env: gymnax:Pendulum-v1
population:
  size: 128
agent:
  name: rnn
evolution:
  strategy: open_es
  generations: 600
  # On whole episodes the search settles for spinning, at about -750. Many short ones reward the swing-up.
  eval_steps: 50
  episodes: 32
  settings:
    std_init: 0.07
    learning_rate: 0.025
fitness:
  episodes: 32
  test_episodes: 1000
