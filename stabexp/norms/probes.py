"""Recovers an affine function of a table's terms from its values, by finite differences."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from stabexp._types import Array, Features
from stabexp.norms.design_matrix import DummyCoding, Matrix
from stabexp.norms.space import NormMismatchError

CANNOT_EVALUATE = "it cannot be evaluated away from the data"
NOT_AFFINE = "its output is not an affine function of the input"

# A map is checked on this many rows of the data, and on as many at each of these multiples of the
# data's scale.
_CHECK_ROWS = 64
_CHECK_SCALES = (1, 3, 10)
_SPARSE_CHECK_SCALES = (1, -1, 3, 10)

_PROBES_PER_BLOCK = 512  # so that no d × d array is made

# A map may miss the outputs by this share of their range, and by rounding.
_RELATIVE_TOLERANCE = 1e-9
_ROUNDING = 1e-12


def allowed_miss(scores: Array, are_logarithms: bool = False) -> float:
    """By how much a map may miss these scores."""
    # It rests on how much the scores vary, so that a large offset cannot hide a curve.
    largest_range = np.ptp(scores, axis=0).max()
    magnitude = np.abs(scores).max()
    if are_logarithms:  # a logarithm near 0 still carries the rounding of a prediction near 1
        magnitude = max(magnitude, 1.0)
    tolerance: float = _RELATIVE_TOLERANCE * largest_range + _ROUNDING * magnitude
    if not np.isfinite(tolerance):
        raise NormMismatchError(CANNOT_EVALUATE)
    return tolerance


class Probes:
    """Where a function of the rows is evaluated, in the coordinates of the design matrix.

    Attributes
    ----------
    data : the design matrix of the data.
    check_rows : rows of the data and rows far from them, on which a map must be right.
    origin : the point at which finite differences are taken.
    steps : the step of the finite difference for each term.
    """

    def __init__(self, design: DummyCoding) -> None:
        self.design = design
        self.data = design.to_matrix(design.X)
        Z = self.data
        n, d = Z.shape
        values = Z.data if sparse.issparse(Z) else Z
        if not np.isfinite(values).all():
            raise NormMismatchError("the input has missing values")
        data_rows = Z[np.linspace(0, n - 1, min(n, _CHECK_ROWS)).astype(int)]

        if sparse.issparse(Z):  # multiples of the rows stay sparse, which added noise would not
            multiples = [data_rows * scale for scale in _SPARSE_CHECK_SCALES]
            self.check_rows = sparse.vstack(multiples, format="csr")
            self.origin = np.zeros(d)
            self.steps = np.ones(d)
            return

        # An indicator must stay 0 or 1. Any other term moves about its mean, by its standard
        # deviation if it has one.
        is_indicator = design.is_indicator
        self.origin = np.where(is_indicator, 0, Z.mean(axis=0))
        varies = np.ptp(Z, axis=0) > 0
        steps = np.where(varies, Z.std(axis=0), np.maximum(np.abs(self.origin), 1))
        noise = np.random.default_rng(0).standard_normal(data_rows.shape) * steps
        check_rows = [data_rows]
        for scale in _CHECK_SCALES:
            check_rows.append(np.where(is_indicator, data_rows, self.origin + scale * noise))
        self.check_rows = np.vstack(check_rows)
        self.steps = np.where(is_indicator, 1, steps)

    @cached_property
    def check_input(self) -> Features:
        """The check rows in the form that the model takes."""
        return self.design.to_features(self.check_rows)

    @cached_property
    def data_input(self) -> Features:
        """The rows of `data` in the form that the model takes."""
        return self.design.completed(self.design.X)

    def differences(self, function: Callable[[Features], Matrix]) -> tuple[sparse.csr_array, Array]:
        """The slopes (terms, outputs) and the intercepts, by one step along each term."""
        d = len(self.steps)
        is_sparse = sparse.issparse(self.data)
        blocks = []
        for start in range(0, d, _PROBES_PER_BLOCK):
            steps = self.steps[start : start + _PROBES_PER_BLOCK]
            # The last row is the origin itself.
            shifts = sparse.vstack(
                [sparse.diags(steps, start, (len(steps), d)), sparse.csr_matrix((1, d))], "csr"
            )
            probes = shifts if is_sparse else self.origin + shifts.toarray()
            values = sparse.csr_array(function(self.design.to_features(probes)))
            at_origin = values[[len(steps)]]
            rises = values[: len(steps)] - at_origin[np.zeros(len(steps), dtype=int)]
            rises.data /= np.repeat(steps, np.diff(rises.indptr))
            blocks.append(rises)
        slopes = sparse.csr_array(sparse.vstack(blocks))
        intercepts = at_origin.toarray()[0] - self.origin @ slopes
        # What is left of a zero intercept is rounding, and must not count as a feature.
        rounding = _ROUNDING * ((np.abs(self.origin) + self.steps) @ abs(slopes))
        intercepts[np.abs(intercepts) <= rounding] = 0
        return slopes, intercepts
