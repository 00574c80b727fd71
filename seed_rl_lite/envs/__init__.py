"""Makes environments, describes their spaces and defines the step format. It does not import TensorFlow."""
