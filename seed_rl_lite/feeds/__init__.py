"""Feeds, which supply the batches of an update: fresh unrolls, replay, or datasets."""
