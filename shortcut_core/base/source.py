"""Identifies this package's code, for results that are reused between runs."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def source_digest() -> str:
    """Changes with any edit of the package, so that no result outlives the code that made it."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
