"""The run folder and its checkpoints: writing them, restoring from them, and migrating older formats."""
