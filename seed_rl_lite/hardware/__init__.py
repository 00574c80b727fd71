"""Fitting a run to the machine: devices, actors, threads and memory."""
