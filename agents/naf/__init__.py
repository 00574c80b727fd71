"""Normalised advantage functions (Gu et al., 2016)."""
