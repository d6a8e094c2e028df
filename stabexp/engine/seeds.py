"""Random streams and seeds, each derived from a name.

No stream depends on the order of calls, so no draw depends on what else is computed.
"""

import hashlib
import zlib

import numpy as np

from stabexp._types import SeedLike
from stabexp.errors import check_count


def root_seed(rng: SeedLike) -> int:
    """The one number from which a run's streams derive. It is recorded with the result."""
    if rng is None or isinstance(rng, np.random.Generator | np.random.SeedSequence):
        return int(np.random.default_rng(rng).integers(2**53))
    return check_count("rng (a seed, a Generator or None)", rng, 0)


def stream(seed: int, purpose: str, *key: int) -> np.random.Generator:
    """The generator named by a `purpose`, such as "trial", and a `key`, such as (n, number)."""
    spawn_key = (zlib.crc32(purpose.encode()), *key)
    sequence = np.random.SeedSequence(seed, spawn_key=spawn_key)
    # Drawing samples is a quarter of a ridge study, and SFC64 is NumPy's fastest generator.
    return np.random.Generator(np.random.SFC64(sequence))


def fit_seed(seed: int, purpose: str, *key: int) -> int:
    """A named seed of 31 bits, which is the range that every library takes as `random_state`."""
    name = repr((seed, purpose, *map(int, key))).encode()
    four_bytes = hashlib.blake2b(name, digest_size=4).digest()
    return int.from_bytes(four_bytes) >> 1
