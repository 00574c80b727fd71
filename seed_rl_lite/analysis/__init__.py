"""Compares and plots finished runs."""
