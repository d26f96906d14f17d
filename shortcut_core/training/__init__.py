"""The distributed step, optimisers, samplers, checkpoints and the training loop."""
