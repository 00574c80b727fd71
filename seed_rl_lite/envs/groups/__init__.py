"""Groups of environments that step together: single ones, vector ones, and games."""
