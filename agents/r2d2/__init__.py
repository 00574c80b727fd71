"""Recurrent replay distributed DQN (Kapturowski et al., 2019)."""
