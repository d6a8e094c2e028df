"""Random streams by name, never by call order, so no draw depends on what else is computed."""

import zlib
from typing import Any

import numpy as np

from stabexp.errors import check_count


def root_seed(rng: Any) -> int:
    """The one number from which a run's streams derive. It is recorded with the result."""
    if rng is None or isinstance(rng, np.random.Generator | np.random.SeedSequence):
        return int(np.random.default_rng(rng).integers(2**53))
    return check_count("rng (a seed, a Generator or None)", rng, 0)


def _sequence(seed: int, purpose: str, key: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *key))


def stream(seed: int, purpose: str, *key: int) -> np.random.Generator:
    return np.random.default_rng(_sequence(seed, purpose, key))


def fit_seed(seed: int, purpose: str, *key: int) -> int:
    """A seed in the range that every library takes as `random_state`."""
    return int(_sequence(seed, f"fit {purpose}", key).generate_state(1)[0] >> 1)
