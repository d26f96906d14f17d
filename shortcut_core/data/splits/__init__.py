"""Makes held-out splits that keep copies of an image, and images of one subject, together."""
