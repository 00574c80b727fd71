"""What several algorithms share. An agent holds these parts, and inherits from none."""
