"""Our own Repairs, one file each. The published group methods are Repairs too."""
