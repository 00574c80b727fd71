"""Encoders, recurrent cores, heads and normalisers, in Keras 3."""
