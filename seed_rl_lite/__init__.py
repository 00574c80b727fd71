"""SEED-style reinforcement learning on TensorFlow 2.

The mathematics is in `vtrace`, `advantages` and `parametric_distribution`. Training from Python is in `agents`.
Importing this package does not import TensorFlow, which actor processes rely on.
"""

__all__ = ["advantages", "parametric_distribution", "vtrace"]
