# What `auto` does when the config asks for neuroevolution.
auto:
  why: ["OpenES evolves an RNN, as the config asks for neuroevolution."]
  config:
    population: {size: =1024 * devices if accelerator else 128}
    agent: {name: rnn}
    evolution:
      strategy: open_es
      episodes: 2
      settings: {std_init: 0.1, learning_rate: 0.015}

  when:
    - if: =on_host
      config:
        population: {size: 32}
        fitness: {episodes: 4, test_episodes: 30}
