"""The page that `shortcut audit` and `divine audit` both write."""
