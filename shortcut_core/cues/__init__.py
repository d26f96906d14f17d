"""Kinds of shortcut, and the changes to images that plant, swap or remove them."""
