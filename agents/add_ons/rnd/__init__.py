"""Curiosity by random network distillation (Burda et al., 2018)."""
