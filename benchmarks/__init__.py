"""Measurements. Run each module from the checkout's root, as in `python -m benchmarks.speed`."""
