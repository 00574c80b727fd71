"""Central inference, unrolls, replay, the loop and devices. `config` and `plan` need no TensorFlow."""
