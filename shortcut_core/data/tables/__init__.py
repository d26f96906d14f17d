"""Tables that list images with their classes."""
