"""Decodes image files to pixels, as a viewer shows them."""
