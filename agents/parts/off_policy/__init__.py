"""The components that the replay agents share: n-step transitions, Q networks and critics.

Shapes are time-major, so a batch of B single transitions is [1, B, ...].
"""
