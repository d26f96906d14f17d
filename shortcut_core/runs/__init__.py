"""A run from its command line to its folder: the loop over seeds and methods, and exports."""
