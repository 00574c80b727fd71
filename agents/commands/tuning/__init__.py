"""The `tune` command, which searches over hyperparameters with Optuna."""
