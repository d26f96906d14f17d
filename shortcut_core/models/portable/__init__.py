"""Converts a Keras classifier to one TFLite or ONNX file, and runs such a file."""
