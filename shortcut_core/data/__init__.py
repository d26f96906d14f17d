"""One reader a format, all giving one dataset type. Importing them loads no TensorFlow."""
