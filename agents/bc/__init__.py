"""Behaviour cloning from datasets, of one task or from a few demonstrations of each of many."""
