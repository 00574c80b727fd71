"""Experience replay, with priorities and hindsight. Only `config` can be imported without TensorFlow."""
