"""Loads a user's model in any format, and finds its input range and its order of classes."""
