"""Our own simulators, for the studies in scripts/studies."""
