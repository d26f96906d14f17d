"""The audit's sizes and thresholds, each with its reason."""

SAMPLED_IMAGES = 1200
SWAPS = 200
