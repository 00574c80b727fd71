"""The loop that alternates acting and learning, the interface of agents, and gradient steps."""
