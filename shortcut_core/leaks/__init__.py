"""Finds images that inflate or distort a score by occurring twice. One file per kind of leak."""
