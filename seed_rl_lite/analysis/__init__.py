"""Compares and plots runs."""
