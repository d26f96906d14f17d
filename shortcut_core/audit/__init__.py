"""The audit: which cues predict the label in a dataset, and which of them a model relies on."""
