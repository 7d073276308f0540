# What `auto` does with a simulator that steps on the host. docs/auto.md says how to read and copy it.
auto:
  sizing: host
  let:
    begins_boldly: "=pays_to_survive and not (discrete or sparse or starts_from_a_run or has_data)"
    # With fewer steps, a body that takes risks often ends before it has learned to stay up.
    ignores_base: "=begins_boldly and base_reward > 0 and steps >= 1.5e5"
    is_short_sighted: "=begins_boldly and not ignores_base"
    # In steps. Looking far is slow to learn.
    lookahead: "=clip(horizon / 5, 20, 50 if goals else 150 if is_short_sighted else 200 if steps > 5e5 else 100)"
    farthest: "=clip(horizon, 100, 2000)"
    hold: "=max(horizon // 10, 1)"  # the most steps for which an exploring action is held
    # A large step would undo a policy that it begins with, and a long run gains from small ones.
    rate: "=1 / 3 if starts_from_a_run else 0.3 if steady else clip((5e4 / updates) ** 0.25, 0.3, 1)"
    seeks_novelty: "=sparse and not (has_data or images or goals)"
    # News of a fall, or of a goal, has far to travel. But a long sum blames an action for the noise after it.
    summed: "=3 if sparse or discrete else 2 if terminates else 1"
  why:
    - SAC, as its members share their steps, and learn from each many times. Inputs and rewards are normalised.
    - Members look about {lookahead:.0f} steps ahead, as episodes last up to {horizon:,}.
    - They are ranked by episodes that they play as they train.
  config:
    population: {size: =members}
    race: {rule: challenge, survivors: =survivors}
    fitness: {in_training: =on_host, episodes: =episodes, test_episodes: =test_episodes}
    agent:
      name: sac
      hidden_sizes: [=width, =width]
      num_critics: =2 if starts_from_a_run else critics
      batch_size: =batch_size
      num_bins: 51
      normalize_obs: true
      normalize_weights: =not starts_from_a_run
      obs_epsilon: =epsilon(0.01)
      time_limit: =horizon
      end_lr: 3e-5
      explore_share: =0.7 if sparse else 0.4
    online:
      num_envs: =num_envs
      updates_per_step: =updates_per_step
      random_steps: =random_steps
      random_hold: =hold if sparse else 1
      buffer_size: =buffer_size
    pbt:
      updates_per_round: =updates_per_round
      winner: =winner
      resample_probability: 0
      space:
        discount: {low: =discount(lookahead / 5), high: =discount(farthest), scale: horizon}
        peak_lr: {low: 3e-4, high: 1e-2, scale: log}
        tau: {low: 0.01, high: 0.2, scale: log}
        n_step: {low: 1, high: 5}
        target_sigma: {low: 0.05, high: 0.4, scale: log}
        actor_loss_weight: {low: 0.2, high: 2, scale: log}
  usual:
    discount: =discount(lookahead)
    peak_lr: =two_digits(2e-3 * rate)
    tau: 0.05
    n_step: =summed
    target_sigma: 0.15
    actor_loss_weight: 1
    recency: =0 if sparse else 1  # a rare reward must not fade from view
    restart_keeps: 0.5
    short_sight: 0
    base_reward: 0
    noise_stretch: 1
    noise_floor: 0
  # In the order in which they challenge the leader: each is the cure for one cause of a stall.
  starts:
    - {short_sight: =0.75 if is_short_sighted else 0, base_reward: =two_digits(0.9 * base_reward) if ignores_base else 0}
    - {discount: =discount(farthest), n_step: 5, tau: 0.1}
    - {restart_keeps: 0, discount: =discount(2 * lookahead), sparse_damping: 0, group: other}
    - {target_sigma: 0.3, entropy_share: 0.6, noise_stretch: "=max(hold // 20, 1)", noise_floor: 0.5}
    - {discount: =discount(0.4 * lookahead), n_step: 1}
    - {peak_lr: =two_digits(1e-3 * rate), tau: 0.02, actor_loss_weight: 0.5, target_sigma: 0.08, entropy_share: 0.14}
    - {discount: =discount(2.5 * lookahead), n_step: 3}
    - {noise_stretch: =hold, noise_floor: 1, discount: =discount(2.5 * lookahead)}

  when:
    - if: =actor_width < width and not has_widths
      config: {agent: {actor_hidden_sizes: [=actor_width, =actor_width]}}

    - if: =other_width and may_add_groups
      why: ["Critics {other_width} wide would suit about as well, so member 2 has those."]
      config:
        agent: {actor_hidden_sizes: [=actor_width, =actor_width]}
        groups: {usual: {}, other: {agent: {hidden_sizes: [=other_width, =other_width]}}}
      usual: {group: usual}

    - if: =steady
      why: ["Steps are scarce, and an episode can end early, so the weights and the targets change slowly."]
      config: {online: {random_steps: "=max(random_steps // 2, 1)"}}
      usual: {tau: 0.02}

    - if: =num_envs < 4
      why: ["Those episodes explore, so the winner's score may be well above its fitness."]

    - if: =discrete
      config: {pbt: {space: {target_sigma: null, entropy_share: {low: 0.05, high: 0.8, scale: log}}}}
      usual: {target_sigma: null, entropy_share: 0.3}

    # One that looks far from the start learns to be careful first, and keeps a slow gait for good.
    - if: =is_short_sighted
      why: ["A step pays for not falling, so member 0 looks a quarter as far at first, and learns to move."]
      config: {agent: {explore_share: 0.6}, race: {grace: 0.5}}

    # A fall would lose so much of that pay that no step forward is worth its risk.
    - if: =ignores_base
      why: ["Most of a step's reward is the {base_reward:.3g} for not falling, so member 0 counts little of that, and learns to move."]
      config: {race: {grace: 0.5}}

    # While a cost's weight settles, a member's rank swings, and that would pass for a stall.
    - if: =limits
      config: {race: {grace: 0.6}}

    # A few such inputs may well be what matters, and do little harm.
    - if: =sparse_inputs >= 8 and not images
      why: ["{sparse_inputs} inputs are mostly 0, as contact forces are. They are damped, or they would drown the rest."]
      config: {pbt: {space: {sparse_damping: {low: 0, high: 4}}}}
      usual: {sparse_damping: 3}

    - if: =hides_state and not starts_from_a_run
      why: ["Earlier observations say much that the last one does not, so the policy also sees the last 4 steps."]
      config: {online: {history: 4}}

    - if: =goals
      why: ["The task has goals, so most of a batch is replayed with a goal that was reached later. That share is searched."]
      config: {pbt: {space: {hindsight: {low: 0.3, high: 0.95}}}}
      usual: {hindsight: 0.8, n_step: 1}

    # At first most values are alike. A sure policy, or a lone critic's errors, would lead away from all that can move.
    # The reward then shows only once most of the skill is there, which would pass for a stall.
    - if: =goals and sparse
      config: {race: {grace: 0.6}}
      usual: {target_sigma: "=None if discrete else 0.35", n_step: 3}

    - if: =has_data
      why: ["Half of each batch comes from the dataset at first, and that share is searched."]
      config: {pbt: {space: {data_share: {low: 0.02, high: 0.8}}}}
      usual: {data_share: 0.5}

    - if: =sparse
      why: ["The reward seems sparse, so first actions are held for up to {hold} steps, for whole episodes."]

    - if: =seeks_novelty
      why: ["agent.novelty pays for rare states, at first."]
      config: {pbt: {space: {novelty: {low: 0, high: 2}}}}
      usual: {novelty: 1}
      starts:
        - {novelty: =0 if starts_from_a_run else 1}  # that run may have found the reward already
        - {novelty: 0.5, noise_stretch: "=max(hold // 4, 1)", noise_floor: 0.5, n_step: 5}
        - {novelty: 0, group: other}
        - {novelty: 2, discount: =discount(farthest), n_step: 5}
        - {novelty: 0, noise_stretch: =hold, noise_floor: 1, discount: =discount(2.5 * lookahead)}
        - {discount: =discount(0.4 * lookahead), n_step: 1}
        - {peak_lr: =two_digits(1e-3 * rate), n_step: 5, target_sigma: 0.3, entropy_share: 0.6}
        - {novelty: 0, target_sigma: 0.07, entropy_share: 0.14}
