"""Writing a policy as a SavedModel, loading it again, and converting it to LiteRT or ONNX."""
