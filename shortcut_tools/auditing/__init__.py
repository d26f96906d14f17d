"""`shortcut audit`: which cues tell the class in some data, and which a model follows."""
