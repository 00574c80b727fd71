"""Central inference: choosing actions for batches of observations, and assembling the steps into unrolls."""
