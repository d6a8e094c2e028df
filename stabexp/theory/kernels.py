"""Positive semidefinite kernels, and explicit features for them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

from stabexp._types import Array


@dataclass(frozen=True)
class Kernel:
    """A kernel that does not depend on the sample, with scikit-learn's name and settings."""

    name: str
    gamma: float
    degree: float
    coef0: float

    def __call__(self, left: Array, right: Array) -> Array:
        """The matrix of k(x, x′) for the rows x of `left` and x′ of `right`."""
        settings = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        return np.asarray(pairwise_kernels(left, right, self.name, filter_params=True, **settings))

    def diagonal(self, X: Array) -> Array:
        """k(x, x) for each row."""
        return np.array([self.feature_bound(length) ** 2 for length in np.linalg.norm(X, axis=1)])

    def feature_bound(self, euclidean_bound: float) -> float:
        """The largest √k(x, x) over ‖x‖ ≤ `euclidean_bound`."""
        if self.name == "poly":
            return math.sqrt((self.gamma * euclidean_bound**2 + self.coef0) ** self.degree)
        if self.name == "linear":
            return euclidean_bound
        return 1.0

    def feature_map(self, landmarks: Array) -> Callable[[Array], Array]:
        """Nyström's map from rows to features whose inner products approximate the kernel.

        It is exact on the `landmarks`, and has at most one feature for each of them.
        """
        eigenvalues, eigenvectors = np.linalg.eigh(self(landmarks, landmarks))
        kept = eigenvalues > 1e-10 * eigenvalues[-1]
        whitening = eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])
        return lambda X: np.asarray(self(X, landmarks) @ whitening)
