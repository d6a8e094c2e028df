"""The derivatives of the softmax loss, summed over examples.

Examples are columns (D, n), and probabilities have the shape (K, n). Parameters (K, D) sum to 0
over the classes, so they have P = (K − 1)·D free coordinates.

At one example the Hessian J in the K scores gives sᵀJs = Var(s), the variance of the shifts s when
a class is drawn with the example's probabilities. The *spread* of s is its largest entry less its
smallest. Shifts change every such variance by at most the factor e^spread, so the spread takes the
place that the size of the shift has for two classes.
"""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import helmert, lapack

from stabexp._types import Array
from stabexp.learners.arrays import EPS, column_dots
from stabexp.learners.solvers.whitened import SingularError

_MAX_CONDITION = 1e13

# An example is sensitive if the removal of a typical row could give its scores this spread.
_SENSITIVE_SPREAD = 0.02
_MOST_SENSITIVE_SHARE = 0.05


def contrasts(classes: int) -> Array:
    """An orthonormal basis (K, K − 1) of the vectors that sum to 0."""
    return np.asarray(helmert(classes).T)


def log_softmax(scores: Array) -> Array:
    """The logarithms of the probabilities, for scores of the shape (..., K, n)."""
    below_top = scores - scores.max(axis=-2, keepdims=True)
    return np.asarray(below_top - np.log(np.exp(below_top).sum(axis=-2, keepdims=True)))


def largest_slopes(probabilities: Array) -> Array:
    """For each example, a bound on the eigenvalues of J, which is also the softmax's Jacobian.

    J is diag(p) less a square, and Gershgorin's theorem gives the other bound.
    """
    top = probabilities.max(axis=0)
    return np.asarray(np.minimum(top, 2 * top * (1 - top + 4 * EPS)))


def example_blocks(n: int, values_per_example: int) -> Iterator[slice]:
    size = max(2**18 // values_per_example, 256)
    for start in range(0, n, size):
        yield slice(start, start + size)


def pair_moments(columns: Array, left: Array, right: Array | None = None) -> Array:
    """Σ a_kl·(e_k − e_l)(e_k − e_l)ᵀ ⊗ x·xᵀ over examples and pairs of classes, as (KD, KD).

    a_kl is the mean of left_k·right_l and left_l·right_k, and `right` is `left` unless given. With
    the probabilities for both, this is the Hessian. It never computes 1 − p, which loses digits.
    """
    classes = len(left)
    width, n = columns.shape
    size = classes * width
    products = np.zeros((size, size))
    for block in example_blocks(n, size):
        first = (left[:, None, block] * columns[:, block]).reshape(size, -1)
        second = first
        if right is not None:
            second = (right[:, None, block] * columns[:, block]).reshape(size, -1)
        products += first @ second.T
    moments = ((products + products.T) / -2).reshape(classes, width, classes, width)
    for k in range(classes):
        moments[k, :, k] = 0
        moments[k, :, k] = -moments[k].sum(axis=1)
    return np.asarray(moments.reshape(size, size))


class Curvature:
    """The Hessian of Σ weight·loss + Σ penalty_curvature·h²/2, and coordinates that whiten it.

    A move c in these coordinates changes the parameters by `axes`·c, with `axes` of shape (KD, P).
    """

    def __init__(
        self, columns: Array, probabilities: Array, weights: Array, penalty_curvature: Array
    ) -> None:
        self.columns = columns
        self.probabilities = probabilities
        self.weights = weights
        self.shape = (len(probabilities), len(columns))
        classes, width = self.shape
        hessian = pair_moments(columns, probabilities * np.sqrt(weights))
        hessian[np.diag_indices_from(hessian)] += np.tile(penalty_curvature, classes)
        self.diagonal = hessian.diagonal().reshape(self.shape).sum(axis=0)  # for each column

        basis = contrasts(classes)
        size = (classes - 1) * width
        half_reduced = (basis.T @ hessian.reshape(classes, -1)).reshape(size, classes, width)
        reduced = (basis.T @ half_reduced).reshape(size, size)
        self._root, failed = lapack.dpotrf(reduced)
        if failed or not np.isfinite(self._root).all():
            raise SingularError(reduced)
        inverse_root = lapack.dtrtri(self._root)[0]
        self.axes = np.asarray(basis @ inverse_root.reshape(classes - 1, -1)).reshape(-1, size)

        # For each column, the squared whitened length of a gradient of 1 in every class.
        self.sensitivity = np.square(self.axes).sum(axis=1).reshape(self.shape).sum(axis=0)
        # The contrasts mix the classes, so each entry is rounded like the column's largest one.
        self.condition = float(self.diagonal @ self.sensitivity) / (classes - 1)
        if not self.condition < _MAX_CONDITION:
            raise SingularError(reduced)
        self.rounding = 8 * EPS * self.condition  # how far the whitened Hessian may be from I

    def to_parameters(self, moves: Array) -> Array:
        """From whitened moves (moves, P) to changes of the parameters (moves, K, D)."""
        return np.asarray(moves @ self.axes.T).reshape(len(moves), *self.shape)

    def to_moves(self, changes: Array) -> Array:
        """The inverse of `to_parameters`."""
        reduced = contrasts(self.shape[0]).T @ changes
        return np.asarray(reduced.reshape(len(changes), -1) @ self._root.T)

    def whiten_gradients(self, gradients: Array) -> Array:
        """From gradients in the parameters (moves, K, D) to those in the moves (moves, P)."""
        return np.asarray(gradients.reshape(len(gradients), -1) @ self.axes)

    def spreads_of(self, columns: Array) -> Array:
        """For each example, the largest spread that a move of length 1 can give its scores."""
        squares = np.zeros(columns.shape[1])
        for block in example_blocks(len(squares), len(self.axes)):
            examples = columns[:, block]
            for forms in self._pair_forms:
                products = (forms @ examples).reshape(-1, *examples.shape)
                largest = column_dots(products, examples).max(axis=0)
                squares[block] = np.maximum(squares[block], largest)
        # Collinear columns make those sums cancel.
        rounding = 8 * EPS * (np.sqrt(self.sensitivity) @ np.abs(columns)) ** 2
        return np.asarray(np.sqrt(squares + rounding))

    @cached_property
    def spreads(self) -> Array:
        return self.spreads_of(self.columns)

    @cached_property
    def largest_spread(self) -> float:
        return float(self.spreads.max())

    @cached_property
    def sensitive(self) -> Array:
        """The positions of the few examples, such as a rare category's, that can move far.

        A bound that covered them would be too rough for any move, so they are evaluated exactly.
        """
        n = len(self.weights)
        typical_length = np.sqrt(self.weights.mean() * self.axes.shape[1] / n)
        largest = np.argsort(-self.spreads, kind="stable")[: int(_MOST_SENSITIVE_SHARE * n)]
        return np.sort(largest[self.spreads[largest] * typical_length > _SENSITIVE_SPREAD])

    @cached_property
    def ordinary(self) -> Self:
        """The examples that are not sensitive, in these same coordinates."""
        ordinary = copy.copy(self)
        ordinary.columns = np.delete(self.columns, self.sensitive, axis=1)
        ordinary.probabilities = np.delete(self.probabilities, self.sensitive, axis=1)
        ordinary.weights = np.delete(self.weights, self.sensitive)
        ordinary.spreads = np.delete(self.spreads, self.sensitive)
        ordinary.largest_spread = float(ordinary.spreads.max())
        return ordinary

    @cached_property
    def _pair_forms(self) -> list[Array]:
        """For each class, the stacked quadratic forms in x of its spreads with later classes."""
        classes, width = self.shape
        by_class = self.axes.reshape(classes, width, -1)
        forms = []
        for k in range(classes - 1):
            differences = by_class[k + 1 :] - by_class[k]
            forms.append((differences @ differences.swapaxes(1, 2)).reshape(-1, width))
        return forms
