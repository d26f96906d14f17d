"""`shortcut benchmark`: methods by tasks, with seeds, as one table."""
