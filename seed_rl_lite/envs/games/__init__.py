"""Describes games with several players: their teams, their turns and random play."""
