"""SAC with a categorical critic (FlashSAC: Kim et al. 2026, arXiv 2604.04539)."""
