"""Making environments, describing their spaces, and the step format. No TensorFlow."""
