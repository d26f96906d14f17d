"""Opens users' models: a loader for each format, their input ranges and their classes."""
