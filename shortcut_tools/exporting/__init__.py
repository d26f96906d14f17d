"""The `export` verb: one TFLite or ONNX file, which is scored against the model it came from."""
