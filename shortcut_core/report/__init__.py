"""The blocks of a report page, and its plots."""
