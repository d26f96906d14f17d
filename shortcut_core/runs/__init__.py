"""The run folder and what goes into it: results, exported models and the report."""
