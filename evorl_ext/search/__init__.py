"""Search spaces, exploit and explore."""
