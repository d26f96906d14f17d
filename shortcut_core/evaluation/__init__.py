"""Measures of a classifier: accuracy, groups, calibration, corruptions and intervals."""
