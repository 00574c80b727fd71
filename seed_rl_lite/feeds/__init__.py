"""Where an update gets its batches: fresh unrolls, or replay. `config` alone needs no TensorFlow."""
