"""Central inference, the loop, gradient steps and devices. `config`, `plan` and `throttle` need no TensorFlow."""
