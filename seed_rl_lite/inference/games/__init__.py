"""Collects the steps of games, whose players take turns, form teams and meet earlier policies."""
