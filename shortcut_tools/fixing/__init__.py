"""`shortcut fix`: the method `fix` beside its baseline, with the proof and the report."""
