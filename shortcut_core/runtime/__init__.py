"""Where work runs: TensorFlow's start, devices and strategies, and the cache of stages."""
