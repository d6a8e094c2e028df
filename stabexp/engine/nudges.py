"""Changes to a sample that are far smaller than one row, to find out how jumpy a learner is.

A smooth learner moves in proportion to such a nudge. A booster moves about as far as it does for a
whole row, since one different split changes every later tree.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from stabexp._types import Array, Features
from stabexp.adapters import settings
from stabexp.adapters.fits import OUTPUTS, Fits
from stabexp.adapters.learner import Learner
from stabexp.adapters.weights import weight_keyword
from stabexp.engine.fitted import FittedSample, fit_sample
from stabexp.engine.seeds import stream
from stabexp.errors import InputError
from stabexp.execution.guard import Failure

# A nudge of the weights or the targets is spread over all rows. Its Euclidean length is this share
# of one row's weight, or of the difference between two targets.
_SHARE_OF_A_ROW = 0.1
# A nudge of the features moves one row, by this share of the way to another. If it moved many,
# some point would always change its nearest neighbours, which is also all that a whole row does.
_SHARE_OF_THE_WAY = 0.03
_FEWEST_VALUES = 20  # a column with fewer distinct values may hold codes, and is left alone
# A change is local if this share of the rows carries this share of its square.
_LOCAL_SHARE_OF_ROWS = 0.1
_LOCAL_SHARE_OF_CHANGE = 0.999
_SMOOTH_WITHIN = 0.25  # a response that is this near to proportional is no jump


class _Nudged(NamedTuple):
    learner: Learner
    X: Features
    y: Array


# Nudges a sample by `size`, from 0 to 1, in a direction that it draws from the generator.
_Nudge: TypeAlias = Callable[[FittedSample, float, np.random.Generator], _Nudged]


class JumpProbe:
    """Refits one sample after nudges: of the weights, or else of the targets or the features."""

    def __init__(self, base: FittedSample) -> None:
        self._base = base
        self._nudge: _Nudge = _nudge_features if base.learner.target.classes else _nudge_targets
        self._reference = base
        if _fits_with_weights(base.learner):
            # Weights of 1 may take another path through the learner than no weights do.
            reference = self._fit(_nudge_weights, 0.0, 0)
            # A learner may take only whole weights, or pass them on to a part that takes none.
            nudged = self._fit(_nudge_weights, 1.0, 0)
            if isinstance(reference, FittedSample) and isinstance(nudged, FittedSample):
                self._nudge = _nudge_weights
                self._reference = reference

    def jump(self, draw: int) -> float:
        """The part of the response to one nudge that is not in proportion to it.

        It is 0 for a smooth learner, and NaN if a fit failed.
        """
        whole = self._response(1.0, draw)
        half = self._response(0.5, draw)
        if math.isnan(whole + half):
            return math.nan
        larger = max(whole, half)
        disproportion = abs(whole - 2 * half)
        if disproportion <= _SMOOTH_WITHIN * larger + self._base.rounding:
            return 0.0
        return min(disproportion, larger)

    def _response(self, size: float, draw: int) -> float:
        refit = self._fit(self._nudge, size, draw)
        if isinstance(refit, Failure):
            return math.nan
        if self._nudge is _nudge_features:
            is_local = self._base.attempt(lambda: _is_local(self._base, refit.fit))
            if isinstance(is_local, Failure):
                return math.nan
            if is_local:
                return 0.0
        distance, _ = self._reference.gap_to(refit)
        return distance

    def _fit(self, nudge: _Nudge, size: float, draw: int) -> FittedSample | Failure:
        base = self._base
        learner, X, y = nudge(base, size, stream(base.seed, "nudge", draw))
        return fit_sample(learner, base.space, X, y, base.seed)


def _is_local(base: FittedSample, refit: Fits) -> bool:
    """Whether a few rows carry all the change, as when a moved row gets other nearest neighbours.

    That is the row's own influence, and no noise that other rows would set off too.
    """
    kind = next(kind for kind in OUTPUTS if base.fit.offers(kind))
    changes = base.fit.outputs(base.X, kind)[0] - refit.outputs(base.X, kind)[0]
    squares = np.sort((changes**2).sum(axis=1))
    few = math.ceil(_LOCAL_SHARE_OF_ROWS * len(squares))
    return bool(squares[-few:].sum() >= _LOCAL_SHARE_OF_CHANGE * squares.sum())


def _fits_with_weights(learner: Learner) -> bool:
    """Whether weights enter the fit. A forest draws rows by them, so they act as a new seed."""
    draws_rows = any(vars(part).get("bootstrap") for _, part in settings.parts(learner.estimator))
    try:
        return bool(weight_keyword(learner.estimator)) and not draws_rows
    except InputError:  # it cannot hand the weights to one of its parts
        return False


def _nudge_weights(base: FittedSample, size: float, rng: np.random.Generator) -> _Nudged:
    direction = rng.normal(size=len(base.y))
    weights = 1 + size * _SHARE_OF_A_ROW * direction / np.linalg.norm(direction)
    if base.learner.weights is not None:
        weights = weights * base.learner.weights
    return _Nudged(base.learner.weighted(weights), base.X, base.y)


def _nudge_targets(base: FittedSample, size: float, rng: np.random.Generator) -> _Nudged:
    """Move each target towards another one, which keeps it within the range that the loss takes."""
    y = base.y.astype(float)
    share = size * _SHARE_OF_A_ROW / math.sqrt(len(y))
    return _Nudged(base.learner, base.X, y + share * (rng.permutation(y) - y))


def _nudge_features(base: FittedSample, size: float, rng: np.random.Generator) -> _Nudged:
    """Move one row within the columns of continuous values. Without any, nothing changes."""
    X = base.X.copy()
    row = int(rng.integers(len(base.y)))
    share = size * _SHARE_OF_THE_WAY
    if isinstance(X, pd.DataFrame):
        columns, values = _towards_another_row(X, row, share, rng)
        X.iloc[row, columns] = values
    elif isinstance(X, np.ndarray):
        if X.dtype == np.float64:
            columns, values = _towards_another_row(pd.DataFrame(X), row, share, rng)
            X[row, columns] = values
    elif len(np.unique(X.data)) >= _FEWEST_VALUES:  # sparse: the zeros stay, the others shrink
        X.data[X.indptr[row] : X.indptr[row + 1]] *= 1 - share
    return _Nudged(base.learner, X, base.y)


def _towards_another_row(
    frame: pd.DataFrame, row: int, share: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The positions of the continuous columns, and the row's new values in them.

    Collinear columns must stay collinear, as they do when whole rows change, or even a smooth
    learner jumps. So the row moves towards one that agrees with it best in the other columns.
    """
    is_continuous = np.array(
        [
            column.dtype == np.float64 and column.nunique() >= _FEWEST_VALUES
            for _, column in frame.items()
        ]
    )
    others = frame.loc[:, ~is_continuous].astype(str).to_numpy()
    agreement = (others == others[row]).sum(axis=1)
    agreement[row] = -1
    partner = rng.choice(np.flatnonzero(agreement == agreement.max()))
    start, end = frame.loc[:, is_continuous].iloc[[row, partner]].to_numpy(dtype=float)
    step = np.nan_to_num(end - start, posinf=0, neginf=0)  # a missing value stays as it is
    return np.flatnonzero(is_continuous), start + share * step
