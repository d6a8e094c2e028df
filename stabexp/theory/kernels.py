"""Positive semidefinite kernels, and explicit features for them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils.extmath import row_norms

from stabexp._types import Array, Features
from stabexp.errors import Unsupported

KERNEL_NAMES = ("linear", "rbf", "laplacian", "cosine", "poly", "polynomial")

_EPS = float(np.finfo(float).eps)
_LARGEST_EXPONENT = 40  # e to minus this is lost in rounding beside k(x, x) = 1
_LARGEST_LINEAR_ERROR = 0.1  # up to this error t in an exponent, e^t − 1 is about t


class KernelMatrix(NamedTuple):
    """The computed values of a kernel between two sets of rows."""

    values: Array
    # A computed product with a vector v is within `rounding`·‖v‖ of that with the exact values.
    rounding: float


@dataclass(frozen=True)
class Kernel:
    """A kernel that does not depend on the sample, with scikit-learn's name and settings."""

    name: str
    gamma: float
    degree: float
    coef0: float

    def __call__(self, left: Features, right: Features) -> Array:
        """The matrix of k(x, x′) for the rows x of `left` and x′ of `right`."""
        settings = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        return np.asarray(pairwise_kernels(left, right, self.name, filter_params=True, **settings))

    def diagonal(self, X: Features) -> Array:
        """k(x, x) for each row."""
        if self.name not in ("poly", "linear"):
            return np.ones(X.shape[0])
        squared_lengths = np.asarray(row_norms(X, squared=True), dtype=float)
        if self.name == "linear":
            return squared_lengths
        return np.asarray((self.gamma * squared_lengths + self.coef0) ** self.degree)

    def matrix(self, left: Features, right: Features) -> KernelMatrix:
        """The kernel's values, with an allowance for rounding in them and in their products.

        A sum of t terms is allowed an error of √t·eps times the sum of their sizes.
        """
        values = self(left, right)
        of_product = _EPS * math.sqrt(max(values.shape))
        of_inner_product = _EPS * (math.sqrt(left.shape[1]) + 2)
        # No value exceeds √(k(x, x)·k(x′, x′)), so this bounds the norm of the values' sizes.
        largest_norm = math.sqrt(self.diagonal(left).sum() * self.diagonal(right).sum())
        if self.name not in ("rbf", "laplacian"):
            growth = self.degree if self.name == "poly" else 2
            return KernelMatrix(values, (of_product + growth * of_inner_product) * largest_norm)

        # An error in the exponent is a relative error in the value. It has a part from each row.
        left_errors = of_product + of_inner_product * self._exponent_sizes(left)
        right_errors = of_inner_product * self._exponent_sizes(right)
        if min(left_errors.max(), right_errors.max()) > _LARGEST_LINEAR_ERROR:
            return KernelMatrix(values, largest_norm)
        row_sums = left_errors * values.sum(axis=1) + values @ right_errors
        column_sums = left_errors @ values + values.sum(axis=0) * right_errors
        return KernelMatrix(values, math.sqrt(row_sums.max() * column_sums.max()))

    def _exponent_sizes(self, X: Features) -> Array:
        """For each row, its share of the size of the terms that make up an exponent."""
        if self.name == "laplacian":
            return np.full(X.shape[0], _LARGEST_EXPONENT / 2)
        # scikit-learn computes ‖x‖² − 2⟨x, x′⟩ + ‖x′‖², which cancels for rows far from 0.
        return np.asarray(1 + 2 * self.gamma * row_norms(X, squared=True))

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


def named_kernel(name: object, gamma: float, degree: float, coef0: float) -> Kernel | Unsupported:
    """The kernel with scikit-learn's settings, if it is known to be positive semidefinite."""
    if not isinstance(name, str) or name not in KERNEL_NAMES:
        return Unsupported(
            "its kernel is not known to be positive semidefinite; use 'rbf', 'poly' or 'linear'"
        )
    if name == "polynomial":
        name = "poly"
    if name == "poly" and (coef0 < 0 or degree != int(degree)):
        return Unsupported(
            "its polynomial kernel needs coef0 ≥ 0 and a whole degree to be positive semidefinite"
        )
    return Kernel(name, float(gamma), degree, coef0)
