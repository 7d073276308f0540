"""Off-policy evaluation: what a dataset alone says of a policy, and how far that can be believed."""
