"""The kinds of shortcut, how each is measured, and the image edits that add or move it."""
