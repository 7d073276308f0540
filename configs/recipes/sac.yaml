# What `auto` does with a simulator whose steps are worth learning from again. docs/auto.md says how to read and copy it.
auto:
  sizing: replay
  let:
    lookahead: "=clip(horizon / 5, 20, 200)"  # steps
    hold: "=max(horizon // 10, 1)"  # the most steps for which an exploring action is held
    rate: "=1 / 3 if starts_from_a_run else 1"  # a large step would undo the policy that it begins with
    seeks_novelty: "=sparse and not (has_data or images or goals)"
  why:
    - SAC, as its members share their steps, and learn from each many times. Inputs and rewards are normalised.
    - Members look about {lookahead:.0f} steps ahead, as episodes last up to {horizon:,}.
  config:
    population: {size: =members}
    race: {survivors: =survivors, rest: true, restart: true}
    fitness: {episodes: =episodes, test_episodes: =test_episodes}
    agent:
      name: sac
      hidden_sizes: [=width, =width]
      batch_size: =batch_size
      num_bins: 51
      normalize_obs: true
      obs_epsilon: =epsilon(0.01)
      end_lr: 3e-5
      explore_share: =0.7 if sparse else 0.4
    online:
      num_envs: =num_envs
      updates_per_step: =updates_per_step
      random_steps: =random_steps
      random_hold: =hold
      buffer_size: =buffer_size
    pbt:
      updates_per_round: =updates_per_round
      winner: =winner
      resample_probability: 0
      space:
        discount: {low: =discount(lookahead / 7.4), high: =discount(3.3 * lookahead), scale: horizon}
        peak_lr: {low: 3e-4, high: 1e-2, scale: log}
        tau: {low: 0.01, high: 0.2, scale: log}
        n_step: {low: 1, high: 5}
        target_sigma: {low: 0.05, high: 0.4, scale: log}
  usual:
    discount: =discount(lookahead)
    peak_lr: =3e-3 * rate
    tau: 0.05
    n_step: 3
    target_sigma: 0.15
    noise_stretch: 1
    noise_floor: 0
  # The order is that in which they get a place, while nobody beats the baselines.
  starts:
    - {}
    - {discount: =discount(0.3 * lookahead), n_step: 1, tau: 0.1}
    - {discount: =discount(2 * lookahead), n_step: 5}
    - {discount: =discount(0.5 * lookahead), peak_lr: =8e-3 * rate, tau: 0.1}
    - {peak_lr: =1e-3 * rate, n_step: 5, target_sigma: 0.3, entropy_share: 0.6}
    - {discount: =discount(0.5 * lookahead), n_step: 2, target_sigma: 0.07, entropy_share: 0.14}
    - {noise_stretch: "=max(hold // 4, 1)", noise_floor: 0.5, n_step: 5}
    - {noise_stretch: =hold, noise_floor: 1, discount: =discount(2 * lookahead)}

  when:
    # Cheap steps can be spent on leaving a local optimum, so the second member is bold.
    - if: =not (on_host or discrete or seeks_novelty)
      starts:
        - {}
        - {discount: =discount(1.35 * lookahead), peak_lr: =6e-3 * rate, target_sigma: 0.3, noise_stretch: 2, noise_floor: 0.5}
        - {discount: =discount(2 * lookahead), n_step: 5}
        - {discount: =discount(0.5 * lookahead), peak_lr: =8e-3 * rate, tau: 0.1}
        - {discount: =discount(0.3 * lookahead), n_step: 1, tau: 0.1}
        - {discount: =discount(0.5 * lookahead), n_step: 2, target_sigma: 0.07}
        - {noise_stretch: "=max(hold // 4, 1)", noise_floor: 0.5, n_step: 5}
        - {noise_stretch: =hold, noise_floor: 1, discount: =discount(2 * lookahead)}

    - if: =discrete
      config: {pbt: {space: {target_sigma: null, entropy_share: {low: 0.05, high: 0.8, scale: log}}}}
      usual: {target_sigma: null, entropy_share: 0.3}

    - if: =hides_state and not starts_from_a_run
      why: ["Earlier observations say much that the last one does not, so the policy also sees the last 4 steps."]
      config: {online: {history: 4}}

    - if: =goals
      why: ["The task has goals, so most of a batch is replayed with a goal that was reached later. That share is searched."]
      config: {pbt: {space: {hindsight: {low: 0.3, high: 0.95}}}}
      usual: {hindsight: 0.8, n_step: 1}

    - if: =has_data
      why: ["Half of each batch comes from the dataset at first, and that share is searched."]
      config: {pbt: {space: {data_share: {low: 0.02, high: 0.8}}}}
      usual: {data_share: 0.5}

    - if: =sparse
      why: ["The reward seems sparse, so first actions are held for up to {hold} steps, for a whole episode."]

    - if: =seeks_novelty
      why: ["agent.novelty pays for rare states, at first."]
      config: {pbt: {space: {novelty: {low: 0, high: 2}}}}
      usual: {novelty: 1}
      starts:
        - {novelty: =0 if starts_from_a_run else 1}  # that run may have found the reward already
        - {novelty: 0.5, noise_stretch: "=max(hold // 4, 1)", noise_floor: 0.5, n_step: 5}
        - {discount: =discount(0.3 * lookahead), n_step: 1, tau: 0.1}
        - {novelty: 2, discount: =discount(2 * lookahead), n_step: 5}
        - {novelty: 0.5, discount: =discount(0.5 * lookahead), peak_lr: =8e-3 * rate, tau: 0.1}
        - {peak_lr: =1e-3 * rate, n_step: 5, target_sigma: 0.3, entropy_share: 0.6}
        - {novelty: 0, discount: =discount(0.5 * lookahead), n_step: 2, target_sigma: 0.07, entropy_share: 0.14}
        - {novelty: 0, noise_stretch: =hold, noise_floor: 1, discount: =discount(2 * lookahead)}
