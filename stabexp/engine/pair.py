"""One sample and one neighbour, as a user's quantity sees them."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stabexp._types import Array, DataLike, Estimator, Features
from stabexp.adapters import seeding
from stabexp.adapters.fits import Fits, LinearFits, NeedsRefitError
from stabexp.data import rows
from stabexp.engine.pairs import Fault, Pairs
from stabexp.engine.seeds import fit_seed, stream
from stabexp.errors import one_line


class Pair:
    """A sample S, and the fits on it and on one neighbour. A `Quantity`'s function is given one.

    Attributes
    ----------
    X : array, sparse matrix or DataFrame
        A copy of the rows of S.
    y : ndarray
        A copy of their targets.
    rows : ndarray
        The changed positions.
    distance : float
        The distance between the two fits, in the study's norm.
    model_before : estimator
        The fit on S. Read it, and do not change it.
    model_after : estimator
        The fit on the neighbour.
    """

    def __init__(self, _pairs: Pairs, _place: int) -> None:
        self._cell = _pairs.neighbourhood.cell
        self._base = _pairs.neighbourhood.base
        self._changes = _pairs.neighbourhood.changes
        self._number = int(_pairs.which[_place])  # among the trial's pairs
        self._distance = float(_pairs.distance[_place])
        fits = _pairs.fits
        self._neighbour = fits[[_place]] if isinstance(fits, LinearFits) else fits

    @cached_property
    def X(self) -> Features:
        """The features of S."""
        return rows.copy(self._base.X)

    @cached_property
    def y(self) -> Array:
        """The targets of S."""
        return self._base.y.copy()

    @property
    def rows(self) -> Array:
        """The positions in S that were replaced or removed."""
        return np.array(self._changes.at[self._number])

    @property
    def distance(self) -> float:
        """The distance between the two fits, in the study's norm."""
        return self._distance

    @cached_property
    def model_before(self) -> Estimator:
        """The learner as fitted on S. Other pairs may share it, so do not change it."""
        return next(self._base.fit.estimators())

    @cached_property
    def model_after(self) -> Estimator:
        """The learner as fitted on the neighbour."""
        try:
            return next(self._neighbour.estimators())
        except NeedsRefitError:  # a fast path gives no fitted preprocessing
            base = self._base
            X, y = self._changes.apply(base.X, base.y, self._number)
            with seeding.global_seed(base.seed):
                refit = base.learner.after(self._changes, self._number).fit(X, y, base.seed)
            return next(refit.estimators())

    def before(self, X: DataLike) -> Array:
        """The outputs of the fit on S.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
            The rows.

        Returns
        -------
        ndarray
            One number for each row, or a row for several outputs. For a classifier they are its
            probabilities, else its scores, else its labels as 0 and 1. Of two classes the second is
            given.
        """
        return self._outputs(self._base.fit, X)

    def after(self, X: DataLike) -> Array:
        """The outputs of the fit on the neighbour.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
            The rows.

        Returns
        -------
        ndarray
            In the form of `before`.
        """
        return self._outputs(self._neighbour, X)

    def _outputs(self, fit: Fits, X: DataLike) -> Array:
        points = rows.as_points(X, self._base.X, "The argument of before and after")
        outputs = fit.outputs(points, self._cell.outputs)[0]
        if outputs.shape[1] == 1:
            outputs = outputs[:, 0]
        return np.array(outputs)

    def _test_point(self) -> Features:
        """One random row. Each pair draws its own, so that no single point decides a study."""
        X = self._cell.points
        if X is None:
            points = self._cell.source.points(self._cell.n)
            # The rows must be equally likely, which those of a listed support are not.
            X, _ = points.risk if points.probabilities is None else points.norm
        rng = stream(self._base.seed, "test point", self._number)
        return rows.take(X, rng.integers(X.shape[0], size=1))


@dataclass(frozen=True)
class ForEachPair:
    """Applies a function of one `Pair` to a batch of pairs.

    Where the function gives no finite number, the value is NaN and a `Fault` is recorded.
    """

    name: str
    function: Callable[[Pair], object]

    def __call__(self, pairs: Pairs) -> Array:
        return np.array([self._value(pairs, place) for place in range(len(pairs.which))], float)

    def _value(self, pairs: Pairs, place: int) -> float:
        around = pairs.neighbourhood
        number = int(pairs.which[place])
        return number_or_fault(
            lambda: self.function(Pair(pairs, place)),
            fit_seed(around.base.seed, "quantity", number),
            Fault(self.name, number),
            around.faults,
        )


def number_or_fault(
    users_code: Callable[[], object], seed: int, fault: Fault, faults: list[Fault]
) -> float:
    """Run the code under the seed. Unless it gives a finite number, add `fault` and give NaN."""
    value = np.nan
    try:
        with seeding.global_seed(seed):
            value = _as_number(users_code())
        if not np.isfinite(value):
            raise ValueError(f"it gave {value}")
    except MemoryError:
        raise
    except Exception as error:
        faults.append(replace(fault, message=one_line(error), is_infinite=value == np.inf))
        return np.nan
    return value


def _as_number(result: object) -> float:
    """A function's result as a float. Raises ValueError unless it holds exactly one number."""
    if isinstance(result, numbers.Real):
        return float(result)
    array = np.asarray(result)
    if array.size != 1:
        raise ValueError(f"it gave {array.size} values")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it gave {result!r:.60}")
    return float(array.item())
