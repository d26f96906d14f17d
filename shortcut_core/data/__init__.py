"""Readers for each data format, all returning a Dataset. Importing them loads no TensorFlow."""
