"""Settings: their fields, their flags, and how a run's values are resolved. Nothing here imports TensorFlow."""
