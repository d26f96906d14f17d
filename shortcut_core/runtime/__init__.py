"""Starts TensorFlow, chooses devices and strategies, and caches the stages of a run."""
