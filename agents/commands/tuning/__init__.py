"""The `tune` command: a search over flags, on Optuna."""
