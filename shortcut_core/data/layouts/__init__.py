"""The ways in which a folder holds its classes and splits."""
