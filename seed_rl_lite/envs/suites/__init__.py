"""Handles what Atari, EnvPool and PettingZoo need beyond Gymnasium's interface."""
