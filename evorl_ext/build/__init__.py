"""A resolved config in, and the objects that it describes out."""
