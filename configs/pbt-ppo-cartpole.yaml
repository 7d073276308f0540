description: PBT over PPO, on CartPole
env: gymnax:CartPole-v1
population:
  size: 8
agent:
  name: ppo
  hidden_sizes: [64, 64]
  batch_size: 256
online:
  num_envs: 16
  rollout_steps: 64
pbt:
  rounds: 10
  updates_per_round: 160
  space:
    lr: {low: 3e-4, high: 1e-2, scale: log}
    discount: {low: 0.95, high: 0.9975, scale: horizon}
    gae_lambda: {low: 0.8, high: 0.99}
    entropy_weight: {low: 1e-4, high: 0.03, scale: log}
fitness:
  episodes: 16
