"""The episodes of offline datasets, in the step format that updates read."""
