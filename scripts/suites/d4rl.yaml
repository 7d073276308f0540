# D4RL's medium locomotion tasks at their published length: five seeds of 1,000,000 updates. It wants a GPU.
# It needs --data FOLDER, which holds D4RL's own files.
seeds: [1]
normalize: true
tasks:
  halfcheetah-medium-v2:
    arms:
      ReBRAC: [rebrac-halfcheetah-medium, data.path=$DATA/halfcheetah_medium-v2.hdf5, grid.seeds=5]
      IQL: [iql-locomotion, data.path=$DATA/halfcheetah_medium-v2.hdf5, grid.seeds=5, env=gymnasium:HalfCheetah-v5, data.reference_scores=halfcheetah]
  hopper-medium-v2:
    arms:
      ReBRAC: [rebrac-hopper-medium, data.path=$DATA/hopper_medium-v2.hdf5, grid.seeds=5]
      IQL: [iql-locomotion, data.path=$DATA/hopper_medium-v2.hdf5, grid.seeds=5, env=gymnasium:Hopper-v5, data.reference_scores=hopper]
  walker2d-medium-v2:
    arms:
      ReBRAC: [rebrac-walker2d-medium, data.path=$DATA/walker2d_medium-v2.hdf5, grid.seeds=5]
      IQL: [iql-locomotion, data.path=$DATA/walker2d_medium-v2.hdf5, grid.seeds=5, env=gymnasium:Walker2d-v5, data.reference_scores=walker2d]
