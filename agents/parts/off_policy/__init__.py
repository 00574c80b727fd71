"""What the replay agents share: n-step transitions, Q networks, critics."""
