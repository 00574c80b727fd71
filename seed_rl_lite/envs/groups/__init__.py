"""Steps groups of environments together: single environments, vector environments and multi-player games."""
