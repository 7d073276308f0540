# What `auto` does with an offline agent that goes on in a simulator. PBT finds how fast to leave the data behind.
auto:
  sizing: replay
  let:
    lookahead: "=clip(horizon / 5, 50, 200)"  # steps
    cloning: =most_cloning or 0.2
    first: "=algorithm if algorithm == 'rebrac' else 'iql'"
    second: "=first if discrete or algorithm == first else 'rebrac'"
  why:
    - Fine-tuning, from the dataset and from new steps. The share of each and the weight of cloning are searched.
  config:
    population: {size: =members}
    race: {survivors: =survivors, rest: true}
    fitness: {episodes: =episodes, test_episodes: =test_episodes}
    data: {normalize_obs: true, obs_epsilon: =epsilon(0.001), reward_scale: =two_digits(0.5 / reward_size)}
    agent:
      name: portfolio
      hidden_sizes: [=width, =width]
      batch_size: =batch_size
      tau: 0.05
      adv_norm: whiten
      actor_lr: 1e-3
      critic_lr: 1e-3
      value_lr: 1e-3
    online:
      num_envs: =num_envs
      updates_per_step: =updates_per_step
      random_steps: =random_steps
      random_hold: "=max(horizon // 10, 1)"
      buffer_size: =buffer_size
    pbt:
      updates_per_round: =updates_per_round
      winner: =winner
      resample_probability: 0
      space:
        discount: {low: =discount(lookahead / 7.4), high: =discount(2.7 * lookahead), scale: horizon}
        beta: {low: 0.3, high: 30, scale: log}
        expectile: {low: 0.6, high: 0.95}
        data_share: {low: 0.02, high: 0.8}
        n_step: {low: 1, high: 5}
  usual: {algorithm: =first, discount: =discount(lookahead), beta: 10, expectile: 0.9, data_share: 0.5, n_step: 3}
  # Where steps are scarce, only the first few race.
  starts:
    - {beta: 3, expectile: 0.8, n_step: 1}
    - {algorithm: =second, data_share: 0.2, explore_noise: 0.2, actor_bc: =0.1 * cloning}
    - {expectile: 0.8, actor_bc: =0.3 * cloning}
    - {algorithm: =second, beta: 20, data_share: 0.1, explore_noise: 0.2, actor_bc: =0.03 * cloning, discount: =discount(0.5 * lookahead)}
    - {beta: 3, expectile: 0.7, data_share: 0.8}
    - {algorithm: =second, data_share: 0.8, n_step: 1, actor_bc: =0.3 * cloning}
    - {beta: 3, data_share: 0.2, n_step: 5, explore_noise: 0.3, actor_bc: =0.02 * cloning}
    - {algorithm: =second, beta: 30, expectile: 0.8, actor_bc: =0.1 * cloning, discount: =discount(0.5 * lookahead)}

  when:
    - if: =not discrete
      config:
        agent: {critic_bc: 0, actor_bc_halving_steps: "=max(int(updates / 4), 1)"}
        pbt:
          space:
            actor_bc: {low: 1e-4, high: 10, scale: log}
            explore_noise: {low: 0.05, high: 0.5, scale: log}
      usual: {actor_bc: =cloning, explore_noise: 0.1}
