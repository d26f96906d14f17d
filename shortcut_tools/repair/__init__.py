"""`shortcut fix`: audits, repairs, and measures the repair."""
