# evorl-ext study examples/sac_against_ppo.yaml
seeds: 5
shared:
  budget.env_steps: 30000
  population.size: 1
configs:
  SAC: {agent.name: sac}
  PPO: {agent.name: ppo}
tasks:
  Pendulum: gymnax:Pendulum-v1
  CartPole: gymnax:CartPole-v1
  Acrobot: gymnax:Acrobot-v1
