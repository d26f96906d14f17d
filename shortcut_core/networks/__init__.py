"""Classifier architectures, and the adapter for models that users bring."""
