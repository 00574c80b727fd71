"""The classes behind `parametric_distribution`."""

NO_BOUND = 1e18  # Environments write float32's maximum, and the like, to mean "unbounded".
