"""Comparing and plotting finished runs."""
