"""Repairs a last layer, given only features. Nothing here needs TensorFlow."""
