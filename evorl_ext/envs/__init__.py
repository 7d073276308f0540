"""One environment interface, and its adapters."""
