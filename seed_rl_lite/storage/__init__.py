"""Writes the run folder and its checkpoints, restores from them, and migrates older formats."""
