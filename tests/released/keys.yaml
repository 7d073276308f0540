# Every config key of the first release, by the heading that listed it.
Runs:
  description: {default: '', searchable: false}
  seed: {default: 0, searchable: false}
  env: {default: auto, searchable: false}
  env_options.backend:
    default: null
    searchable: false
    options: [generalized, spring, positional, mjx]
  env_options.max_steps: {default: null, searchable: false}
  env_options.hide_obs:
    default: []
    searchable: false
  env_options.kwargs:
    default: {}
    searchable: false
  population.size: {default: 8, searchable: false}
  population.layout:
    default: auto
    searchable: false
    options: [auto, vmap, map]
  population.devices: {default: null, searchable: false}
  fitness.method:
    default: auto
    searchable: false
    options: [auto, episodes, fqe, none]
  fitness.episodes: {default: 32, searchable: false}
  fitness.test_episodes: {default: 500, searchable: false}
  fitness.fqe.discount: {default: 0.99, searchable: false}
  fitness.fqe.tau: {default: 0.1, searchable: false}
  fitness.fqe.updates: {default: null, searchable: false}
  fitness.fqe.learning_rate: {default: 0.001, searchable: false}
  fitness.fqe.hidden_sizes:
    default: [64, 64]
    searchable: false
  fitness.fqe.batch_size: {default: 128, searchable: false}
  checkpoint.every_seconds: {default: 60.0, searchable: false}
  checkpoint.keep: {default: 2, searchable: false}
  log.tensorboard: {default: false, searchable: false}
  log.wandb: {default: false, searchable: false}
  log.wandb_project: {default: evorl-ext, searchable: false}
  data.obs_keys: {default: null, searchable: false}
  data.time_limit: {default: null, searchable: false}
  data.discrete: {default: null, searchable: false}
  data.columns.obs: {default: null, searchable: false}
  data.columns.action: {default: null, searchable: false}
  data.columns.next_obs: {default: null, searchable: false}
  data.columns.reward: {default: null, searchable: false}
  data.columns.terminated: {default: null, searchable: false}
  data.columns.truncated: {default: null, searchable: false}
  data.columns.episode: {default: null, searchable: false}
  data.columns.step: {default: null, searchable: false}
  data.path: {default: null, searchable: false}
  data.collect_episodes: {default: null, searchable: false}
  data.normalize_obs: {default: false, searchable: false}
  data.reward_scale: {default: 1.0, searchable: false}
  data.reward_shift: {default: 0.0, searchable: false}
  data.action_low: {default: null, searchable: false}
  data.action_high: {default: null, searchable: false}
  data.clip_actions: {default: false, searchable: false}
  data.reference_scores: {default: null, searchable: false}
  online.num_envs: {default: 4, searchable: false}
  online.updates_per_step: {default: 1, searchable: false}
  online.random_steps: {default: 200, searchable: false}
  online.buffer_size: {default: 1000000, searchable: false}
  online.buffer:
    default: shared
    searchable: false
    options: [shared, private]
  pbt.rounds: {default: 20, searchable: false}
  pbt.updates_per_round: {default: 1000, searchable: false}
  pbt.ramp_updates: {default: null, searchable: false}
  pbt.warmup_rounds: {default: null, searchable: false}
  pbt.exploit:
    default: truncation
    searchable: false
    options: [truncation, none]
  pbt.explore:
    default: perturb
    searchable: false
    options: [perturb, scale, pb2]
  pbt.winner:
    default: last
    searchable: false
    options: [last, best]
  pbt.fraction: {default: 0.2, searchable: false}
  pbt.mutation_size: {default: 0.2, searchable: false}
  pbt.resample_probability: {default: 0.1, searchable: false}
  pbt.space:
    default: {}
    searchable: false
  pbt.schedule:
    default: {}
    searchable: false
  grid.values:
    default: {}
    searchable: false
  grid.seeds: {default: null, searchable: false}
SAC, ReBRAC and IQL:
  agent.variant: {default: default, searchable: false}
  agent.batch_size: {default: 256, searchable: false}
  agent.hidden_sizes:
    default: [256, 256, 256]
    searchable: false
  agent.actor_hidden_sizes: {default: null, searchable: false}
  agent.compute_dtype:
    default: float32
    searchable: false
    options: [float32, bfloat16]
  agent.discount: {default: 0.99, searchable: true}
  agent.actor_loss_weight: {default: 1.0, searchable: true}
  agent.critic_loss_weight: {default: 1.0, searchable: true}
  agent.loss_weighting:
    default: update
    searchable: true
    options: [update, loss]
  agent.actor_grad_clip: {default: null, searchable: true}
  agent.critic_grad_clip: {default: null, searchable: true}
'agent.name: iql':
  agent.actor_hidden_sizes: {default: null, searchable: false}
  agent.tau: {default: 0.005, searchable: true}
  agent.actor_lr: {default: 0.0003, searchable: true}
  agent.critic_lr: {default: 0.0003, searchable: true}
  agent.value_lr: {default: 0.0003, searchable: true}
  agent.actor_lr_decay_steps: {default: null, searchable: true}
  agent.expectile: {default: 0.7, searchable: true}
  agent.beta: {default: 3.0, searchable: true}
  agent.beta_start: {default: 0.0, searchable: true}
  agent.beta_anneal_steps: {default: null, searchable: true}
  agent.max_weight: {default: 100.0, searchable: true}
  agent.adv_norm:
    default: none
    searchable: true
    options: [none, whiten]
  agent.adv_min_std: {default: 0.001, searchable: true}
  agent.dropout: {default: 0.0, searchable: true}
  agent.critic_l2: {default: 0.0, searchable: true}
'agent.name: rebrac':
  agent.tau: {default: 0.005, searchable: true}
  agent.actor_lr: {default: 0.001, searchable: true}
  agent.critic_lr: {default: 0.001, searchable: true}
  agent.actor_bc: {default: 0.01, searchable: true}
  agent.critic_bc: {default: 0.01, searchable: true}
  agent.policy_noise: {default: 0.2, searchable: true}
  agent.noise_clip: {default: 0.5, searchable: true}
  agent.policy_freq: {default: 2, searchable: true}
  agent.actor_q:
    default: min
    searchable: true
    options: [first, mean, min]
  agent.normalize_q: {default: true, searchable: true}
  agent.q_norm_rate: {default: 1.0, searchable: true}
  agent.softmin_eta: {default: 0.0, searchable: true}
  agent.softmin_ramp_steps: {default: 1, searchable: true}
  agent.acbc_scale: {default: 0.0, searchable: true}
  agent.acbc_warmup_steps: {default: 0, searchable: true}
  agent.data_anchor: {default: 0.0, searchable: true}
  agent.temporal_bc: {default: 0.0, searchable: true}
'agent.name: sac':
  agent.hidden_sizes:
    default: [256, 256]
    searchable: false
  agent.actor_hidden_sizes: {default: null, searchable: false}
  agent.network:
    default: mlp
    searchable: false
    options: [mlp, flash]
  agent.normalize_obs: {default: false, searchable: false}
  agent.critic:
    default: categorical
    searchable: false
    options: [categorical, scalar]
  agent.num_bins: {default: 101, searchable: false}
  agent.n_step: {default: 1, searchable: false}
  agent.noise_repeat_max: {default: 16, searchable: false}
  agent.v_min: {default: -5.0, searchable: true}
  agent.v_max: {default: 5.0, searchable: true}
  agent.scale_rewards: {default: true, searchable: true}
  agent.tau: {default: 0.01, searchable: true}
  agent.actor_period: {default: 2, searchable: true}
  agent.log_alpha: {default: null, searchable: true}
  agent.target_entropy: {default: null, searchable: true}
  agent.target_sigma: {default: 0.15, searchable: true}
  agent.peak_lr: {default: 0.0003, searchable: true}
  agent.init_lr: {default: null, searchable: true}
  agent.end_lr: {default: null, searchable: true}
  agent.warmup_steps: {default: 0, searchable: true}
  agent.decay_steps: {default: null, searchable: true}
Neuroevolution:
  agent.network:
    default: rnn
    searchable: false
    options: [rnn, gru, mlp]
  agent.hidden_size: {default: 50, searchable: false}
  evolution.strategy: {default: ga, searchable: false}
  evolution.settings: {default: null, searchable: false}
  evolution.generations: {default: 100, searchable: false}
  evolution.generations_per_call: {default: 10, searchable: false}
  evolution.episodes: {default: 1, searchable: false}
  evolution.eval_steps: {default: null, searchable: false}
  evolution.score:
    default: per_episode
    searchable: false
    options: [per_episode, total]
  evolution.mutation_std: {default: 0.01, searchable: false}
  evolution.env_transfer: {default: false, searchable: false}
  evolution.mem_transfer: {default: false, searchable: false}
  evolution.fit_transfer: {default: false, searchable: false}
'evolution.strategy: open_es':
  evolution.settings.std_init: {default: 0.1, searchable: false}
  evolution.settings.optimizer:
    default: adam
    searchable: false
    options: [adam, sgd, clipup]
  evolution.settings.learning_rate: {default: 0.02, searchable: false}
  evolution.settings.lr_decay: {default: 1.0, searchable: false}
  evolution.settings.weight_decay: {default: 0.0, searchable: false}
  evolution.settings.std_decay: {default: 1.0, searchable: false}
'evolution.strategy: pgpe':
  evolution.settings.std_init: {default: 0.1, searchable: false}
  evolution.settings.optimizer:
    default: adam
    searchable: false
    options: [adam, sgd, clipup]
  evolution.settings.learning_rate: {default: 0.02, searchable: false}
  evolution.settings.lr_decay: {default: 1.0, searchable: false}
  evolution.settings.weight_decay: {default: 0.0, searchable: false}
  evolution.settings.std_lr: {default: 0.1, searchable: false}
  evolution.settings.std_max_change: {default: 0.2, searchable: false}
'evolution.strategy: snes':
  evolution.settings.std_init: {default: 0.1, searchable: false}
  evolution.settings.learning_rate: {default: 1.0, searchable: false}
  evolution.settings.lr_std_init: {default: null, searchable: false}
'evolution.strategy: sep_cma_es':
  evolution.settings.std_init: {default: 0.1, searchable: false}
  evolution.settings.c_mean: {default: null, searchable: false}
  evolution.settings.c_std: {default: null, searchable: false}
  evolution.settings.c_1: {default: null, searchable: false}
  evolution.settings.c_mu: {default: null, searchable: false}
'evolution.strategy: cma_es':
  evolution.settings.std_init: {default: 0.1, searchable: false}
  evolution.settings.c_mean: {default: null, searchable: false}
  evolution.settings.c_std: {default: null, searchable: false}
  evolution.settings.c_1: {default: null, searchable: false}
  evolution.settings.c_mu: {default: null, searchable: false}
'evolution.strategy: ars':
  evolution.settings.std_init: {default: 0.1, searchable: false}
  evolution.settings.optimizer:
    default: adam
    searchable: false
    options: [adam, sgd, clipup]
  evolution.settings.learning_rate: {default: 0.02, searchable: false}
  evolution.settings.lr_decay: {default: 1.0, searchable: false}
  evolution.settings.weight_decay: {default: 0.0, searchable: false}
  evolution.settings.std_decay: {default: 1.0, searchable: false}
'evolution.strategy: cr_fm_nes':
  evolution.settings.std_init: {default: 0.1, searchable: false}
  evolution.settings.lr_mean: {default: null, searchable: false}
