"""Errors, files, progress, random numbers and arrays on disk. Nothing here loads TensorFlow."""
