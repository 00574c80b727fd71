"""The components that several algorithms share."""
