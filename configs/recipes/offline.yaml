# What `auto` does with a dataset: ReBRAC, IQL and cloning race, from close cloning to next to none.
auto:
  sizing: dataset
  let:
    lookahead: "=clip(horizon / 5, 50, 200)"  # steps
    reward_scale: =two_digits(0.5 / reward_size)
    algorithms: "='IQL and cloning' if discrete else 'ReBRAC, IQL and cloning'"
  why:
    - "{algorithms}, as what suits a dataset cannot be told beforehand."
    - Observations are standardised, and rewards multiplied by {reward_scale:g} for training.
    - Members look about {lookahead:.0f} steps ahead, as episodes last up to {horizon:,}.
  config:
    population: {size: =members}
    race: {survivors: =survivors}
    data: {normalize_obs: true, obs_epsilon: =epsilon(0.001), reward_scale: =reward_scale}
    agent:
      name: portfolio
      hidden_sizes: [=width, =width]
      batch_size: =batch_size
      tau: 0.05
      adv_norm: whiten
      critic_bc: 0.001
      actor_lr: 2e-3
      critic_lr: 2e-3
      value_lr: 2e-3
    pbt:
      updates_per_round: =updates_per_round
      winner: playoff
      resample_probability: 0
      space:
        discount: {low: =discount(lookahead / 7.4), high: =discount(2.7 * lookahead), scale: horizon}
        actor_bc: {low: 1e-4, high: 10, scale: log}
        beta: {low: 0.3, high: 30, scale: log}
        expectile: {low: 0.6, high: 0.95}
  # IQL comes first, and is protected: it starts slowly, but of the three it fails on the fewest kinds of data.
  usual: {algorithm: iql, discount: =discount(lookahead), actor_bc: 0.02, beta: 3, expectile: 0.8}
  starts:
    - {}
    - {beta: 10, expectile: 0.9}
    - {algorithm: bc}
    - {algorithm: rebrac}
    - {algorithm: rebrac, actor_bc: 0.001}
    - {algorithm: rebrac, actor_bc: 0.2}
    - {algorithm: rebrac, actor_bc: 2}
    - {algorithm: rebrac, actor_bc: 0.005, discount: =discount(0.3 * lookahead)}

  when:
    # Cloning leads early and then stands still, so IQL runs beside the leader.
    - if: =has_simulator
      config:
        race: {protect: always}
        fitness: {episodes: =episodes, test_episodes: =test_episodes}

    # ReBRAC cannot race, so IQL covers the range from cloning to all but greedy.
    - if: =discrete
      config: {agent: {critic_bc: null}, pbt: {space: {actor_bc: null}}}
      usual: {actor_bc: null}
      starts:
        - {}
        - {beta: 10, expectile: 0.9}
        - {algorithm: bc}
        - {beta: 30, expectile: 0.95}
        - {beta: 1, expectile: 0.7}
        - {beta: 10, expectile: 0.7}
        - {beta: 10, expectile: 0.95, discount: =discount(0.3 * lookahead)}
        - {beta: 10, discount: =discount(0.3 * lookahead)}
