"""Finite coordinates for the span of some examples, from their inner products alone."""

import math
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import EPS


class GramFactor(NamedTuple):
    """Coordinates for the span of the examples, in which inner products are what they were."""

    features: Array  # (examples, rank)
    # The norm of a sum of the examples with the coefficients c is off by at most this times ‖c‖.
    rounding: float


def gram_factor(gram: Array) -> GramFactor:
    """Factorise the whole Gram matrix. Only directions that are lost in its rounding are cut."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    # No exact eigenvalue is negative, so the lowest one shows how far rounding can move them.
    noise = max(math.sqrt(len(gram)) * EPS * eigenvalues[-1], -eigenvalues[0])
    rank = max(int(np.count_nonzero(eigenvalues > noise)), 1)
    features = eigenvectors[:, -rank:] * np.sqrt(np.maximum(eigenvalues[-rank:], 0))
    return GramFactor(features, math.sqrt(2 * noise))
