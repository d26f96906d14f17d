"""Architectures, backbones, users' models, the feature cache, and Predictor."""
