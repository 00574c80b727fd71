"""The built-in add-ons, which work with any agent."""
