"""The datasets that --dataset knows by name."""
