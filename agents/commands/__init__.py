"""The commands, each available as a Python function and on the command line."""
