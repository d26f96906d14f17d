"""The `evaluate` verb: scores models on new images, and checks those images for drift."""
