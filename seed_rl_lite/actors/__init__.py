"""Runs the actors, which only step environments: inline, in local processes or on Ray. It imports no TensorFlow."""
