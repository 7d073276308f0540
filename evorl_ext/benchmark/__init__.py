"""What this machine does, as a file: `evorl-ext benchmark`."""
