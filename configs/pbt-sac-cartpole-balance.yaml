description: PBT over SAC on MuJoCo Playground's CartpoleBalance; needs the playground extra
base: pbt-sac-pendulum
env: playground:CartpoleBalance
population:
  size: 4
agent:
  n_step: 5
online:
  num_envs: 16
  random_steps: 100
pbt:
  rounds: 8
  updates_per_round: 600
  space:
    discount: {low: 0.982, high: 0.9975, scale: horizon}
    log_alpha: {low: -5, high: -1}
    actor_loss_weight: {low: 0.1, high: 2, scale: log}
    critic_loss_weight: {low: 0.3, high: 3, scale: log}
fitness:
  episodes: 4
  test_episodes: 100
