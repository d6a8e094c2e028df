"""Random streams by name, never by call order, so no draw depends on what else is computed."""

import hashlib
import zlib
from typing import Any

import numpy as np

from stabexp.errors import check_count


def root_seed(rng: Any) -> int:
    """The one number from which a run's streams derive. It is recorded with the result."""
    if rng is None or isinstance(rng, np.random.Generator | np.random.SeedSequence):
        return int(np.random.default_rng(rng).integers(2**53))
    return check_count("rng (a seed, a Generator or None)", rng, 0)


def stream(seed: int, purpose: str, *key: int) -> np.random.Generator:
    spawn_key = (zlib.crc32(purpose.encode()), *key)
    # Drawing samples is a quarter of a ridge study, and SFC64 is NumPy's fastest generator.
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=spawn_key)))


def fit_seed(seed: int, purpose: str, *key: int) -> int:
    """A seed in the range that every library takes as `random_state`."""
    name = repr((seed, purpose, *map(int, key))).encode()
    return int.from_bytes(hashlib.blake2b(name, digest_size=4).digest()) >> 1
