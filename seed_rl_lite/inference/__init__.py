"""Runs central inference, which chooses actions for batches of observations and assembles the steps into unrolls."""
