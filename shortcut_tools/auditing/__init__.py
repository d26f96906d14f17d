"""`shortcut audit`: runs the audit, and writes its report and its table of images."""
