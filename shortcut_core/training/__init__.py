"""Device placement, the distributed step, checkpoints and the training loop."""
