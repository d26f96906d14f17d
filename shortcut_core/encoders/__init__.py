"""Pretrained networks as frozen encoders, and the cache of their features."""
