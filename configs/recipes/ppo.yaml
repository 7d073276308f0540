# What `auto` does with a task that SAC cannot take, or whose steps are cheap beside an update.
auto:
  sizing: rollout
  let:
    lookahead: "=clip(horizon / 5, 50, 100)"  # steps
    # On images a policy turns certain long before it is good, and then stops improving.
    entropy: =(0.05 if images else 0.01) if discrete else 1e-3
  why:
    - PPO, as {reason}. Observations and rewards are normalised.
    - Members look about {lookahead:.0f} steps ahead, as episodes last up to {horizon:,}.
  config:
    population: {size: =members}
    race: {survivors: =survivors, rest: true}
    fitness: {episodes: =episodes, test_episodes: =test_episodes}
    agent:
      name: ppo
      hidden_sizes: [=width, =width]
      batch_size: =batch_size
      epochs: =epochs
      obs_epsilon: =epsilon(0.01)
    online: {num_envs: =num_envs, rollout_steps: =rollout_steps}
    pbt:
      updates_per_round: =updates_per_round
      winner: =winner
      resample_probability: 0
      space:
        discount: {low: =discount(lookahead / 7.4), high: =discount(4.5 * lookahead), scale: horizon}
        lr: {low: 1e-4, high: 1e-2, scale: log}
        gae_lambda: {low: 0.7, high: 0.99}
        entropy_weight: {low: =entropy / 100, high: =10 * entropy, scale: log}
        clip: {low: 0.1, high: 0.4}
  usual: {discount: =discount(lookahead), lr: 2e-3, gae_lambda: 0.9, entropy_weight: =entropy, clip: 0.2}
  starts:
    - {}
    - {lr: 1e-3, gae_lambda: 0.95}
    - {lr: 4e-3, gae_lambda: 0.8, entropy_weight: =1.5 * entropy}
    - {discount: =discount(2.2 * lookahead), gae_lambda: 0.95}
    - {discount: =discount(0.37 * lookahead), clip: 0.3, entropy_weight: =entropy / 5}
    - {discount: =discount(0.6 * lookahead), lr: 6e-3, entropy_weight: =entropy / 5}
    - {lr: 1e-3, entropy_weight: =5 * entropy}
    - {lr: 3e-4, gae_lambda: 0.97, clip: 0.1}

  when:
    # The encoder does the work, and few members can be afforded.
    - if: =images
      config:
        population: {size: "=max(members // 2, 1)"}
        race: {final_share: 0.8}
        agent: {hidden_sizes: [=width]}

    - if: =hides_state
      config: {agent: {memory: gru, memory_size: =128 if images or accelerator else 32}}
