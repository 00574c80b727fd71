"""Runs `train` in child processes, for `--seeds` and for `tune`."""
