"""Writes a policy as a SavedModel, loads it again, and converts it to LiteRT or ONNX."""
