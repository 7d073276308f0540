"""The evolved agent. It has no update: `networks/recurrent.py` holds all that it does."""
