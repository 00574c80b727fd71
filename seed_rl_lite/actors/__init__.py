"""Actors, which only step environments: inline, in local processes, or on Ray. No TensorFlow."""
