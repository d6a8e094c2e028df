"""One sample and one neighbour, as a user's quantity sees them."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.data import rows
from stabexp.engine.pairs import Fault, Pairs
from stabexp.engine.seeds import fit_seed, stream
from stabexp.errors import one_line


class Pair:
    """A sample S, and the fits on it and on one neighbour. A `Quantity`'s function is given one."""

    def __init__(self, _pairs: Pairs, _place: int) -> None:
        self._around, self._base = _pairs.around, _pairs.around.base
        self._number, self._distance = int(_pairs.which[_place]), float(_pairs.distance[_place])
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
        return np.array(self._around.changes.at[self._number])

    @property
    def distance(self) -> float:
        """Between the two fits, in the study's norm."""
        return self._distance

    def before(self, X: Any) -> Array:
        """The outputs of h_S at the rows of X: one number a row, or a row for several outputs.

        For a classifier they are its probabilities, else its scores, else its labels as 0 and 1.
        Of two classes the second is given.
        """
        return self._outputs(self._base.fit, X)

    def after(self, X: Any) -> Array:
        """The same for the fit on the neighbour."""
        return self._outputs(self._neighbour, X)

    def _outputs(self, fit: Fits, X: Any) -> Array:
        points = rows.as_points(X, self._base.X, "The argument of before and after")
        found = fit.outputs(points, self._around.cell.outputs)[0]
        return np.array(found[:, 0] if found.shape[1] == 1 else found)

    def _test_point(self) -> Features:
        """Each pair has its own, so that no one point's luck decides a study."""
        cell = self._around.cell
        fixed = cell.source.points(cell.n)
        X = (fixed.risk if fixed.chances is None else fixed.norm)[0]
        X = X if cell.points is None else cell.points
        rng = stream(self._base.seed, "test point", self._number)
        return rows.take(X, rng.integers(X.shape[0], size=1))


@dataclass(frozen=True)
class ForEachPair:
    """A function of one pair, applied to a batch. Where it gives no number, a fault is noted."""

    name: str
    function: Callable[[Pair], Any]

    def __call__(self, pairs: Pairs) -> Array:
        values = np.full(len(pairs.which), np.nan)
        for place, number in enumerate(pairs.which.tolist()):
            try:
                with settings.global_seed(fit_seed(pairs.around.base.seed, "quantity", number)):
                    values[place] = _number(self.function(Pair(pairs, place)))
                if not np.isfinite(values[place]):
                    raise ValueError(f"it gave {values[place]}")
            except MemoryError:
                raise
            except Exception as error:
                fault = Fault(self.name, number, one_line(error), bool(values[place] == np.inf))
                pairs.around.faults.append(fault)
                values[place] = np.nan
        return values


def _number(given: Any) -> float:
    found = np.asarray(float(given) if isinstance(given, numbers.Real) else given)
    if found.size != 1:
        raise ValueError(f"it gave {found.size} values")
    if found.dtype.kind not in "biuf":
        raise ValueError(f"it gave {given!r:.60}")
    return float(found.item())
