"""Search spaces, and the schedulers that decide who goes on and with what values."""
