"""Runs the actors, inline, in local processes or on Ray, and serves simulators. It imports no TensorFlow."""
