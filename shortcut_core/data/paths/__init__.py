"""Finds files, unpacks archives, and reads what a name says."""
