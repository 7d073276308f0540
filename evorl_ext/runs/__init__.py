"""Config, the host loop and the run folder."""
