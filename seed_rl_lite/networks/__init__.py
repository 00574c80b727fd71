"""Encoders, recurrent cores, heads and normalisers, in Keras 3. `config` alone needs no TensorFlow."""
