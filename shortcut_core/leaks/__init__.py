"""Images that spoil a score by being in two places: one file for each kind of leak."""
