"""Architectures, heads, Predictor, and the loaders of users' models."""
