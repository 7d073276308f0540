"""One algorithm a folder. Its `config` imports no JAX, so that bad input fails fast."""
