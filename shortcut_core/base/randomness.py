"""Random numbers as pure functions of a key.

Every draw is made on the host, for the whole batch, from a key such as (seed, "noise", step).
Results therefore depend neither on the number of devices nor on where a run was resumed.
"""

import zlib

import numpy as np


def generator(*key: int | str) -> np.random.Generator:
    """Returns a random generator that depends only on the key."""
    words = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in key]
    return np.random.default_rng([len(words), *words])


def derive_seed(*key: int | str) -> int:
    """Returns a seed that depends only on the key."""
    return int(generator(*key).integers(2**31 - 1))
