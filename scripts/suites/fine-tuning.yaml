# From a dataset to a simulator. $RUNS holds the runs of the task's earlier arms.
seeds: [1, 2, 3, 4, 5]
tasks:
  hopper:
    config: [auto, env=gymnasium:Hopper-v5]
    dataset: {kind: middling, episodes: 200, between: [1150, 1750]}
    until: 2000
    arms:
      offline: [env=null, data.path=$DATASET, budget.updates=40000]
      then online: [start_from=$RUNS/offline, budget.env_steps=500000]
      from nothing: [budget.env_steps=500000]
  door:
    config: [auto]
    arms:
      cloning: [data.path=$DATA/minari-door-human/D4RL/door/human-v2, budget.minutes=2, agent.name=bc]
      offline: [data.path=$DATA/minari-door-human/D4RL/door/human-v2, budget.minutes=2]
      then online: [start_from=$RUNS/offline, budget.minutes=58]
