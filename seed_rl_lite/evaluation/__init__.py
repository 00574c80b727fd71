"""Playing an exported policy: to score it, to film it, or to record a dataset."""
