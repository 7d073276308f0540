"""A user's own agent: its class, made to look like a built-in one."""
