"""The blocks that write_figures.py fills in: one module for each page of docs/results."""
