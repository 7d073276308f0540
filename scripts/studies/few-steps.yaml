# The MuJoCo tasks within 100,000 steps, those of scoring included. Give it one core.
seeds: 3
test_episodes: 50
configs:
  100k steps: {budget.env_steps: 100000}
tasks:
  Hopper: gymnasium:Hopper-v5
  Walker2d: gymnasium:Walker2d-v5
  HalfCheetah: gymnasium:HalfCheetah-v5
  Humanoid: gymnasium:Humanoid-v5
  Ant (set aside): gymnasium:Ant-v5
reference_scores:  # 1 is the best published score of SimbaV2, XQC and FlashSAC, on v4 of the task
  Hopper: [0, 2828]
  Walker2d: [0, 3612]
  HalfCheetah: [0, 9815]
  Humanoid: [0, 6138]
  Ant (set aside): [0, 3881]
