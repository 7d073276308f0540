"""What a batch is drawn from: a dataset on the device, or a replay buffer."""
