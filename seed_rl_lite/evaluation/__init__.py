"""Plays an exported policy, in order to score it, make a video, or record a dataset."""
