"""Categorical Q-learning (Bellemare et al., 2017)."""
