"""Finds files, unpacks archives, and interprets the names of files and folders."""
