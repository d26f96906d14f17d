"""Carves held-out splits, keeping together the images that share a source."""
