"""The run folder and all that reads or writes it: training, checkpoints, metrics, export, evaluation, plots."""
