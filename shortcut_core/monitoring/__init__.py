"""Compares new images with a model's training images, of which only summary statistics are kept."""
