"""Advantage actor-critic (Mnih et al., 2016)."""
