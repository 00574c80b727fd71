"""A training run from launch to export, with its metrics, evaluation, callbacks and signals."""
