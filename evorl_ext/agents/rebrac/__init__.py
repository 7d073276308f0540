"""ReBRAC (Tarasov et al. 2023, arXiv 2305.09836)."""
