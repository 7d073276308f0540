"""The results behind the docs: how they are stored, and the tables and figures that are made of them."""
