"""Extra fits that tell whether a distance measures the data, or only a seed or a tolerance."""

import math
from dataclasses import dataclass, field

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.data import rows
from stabexp.data.changes import Changes
from stabexp.engine.fitted import FittedSample, fit_sample
from stabexp.engine.seeds import fit_seed, stream
from stabexp.execution.guard import Failure
from stabexp.execution.records import Record
from stabexp.norms.predictions import PredictionSpace

_INTERPOLATION_TOLERANCE = 1e-3  # as a share of the range of the targets
_CONSTANT_TOLERANCE = 1e-13  # as a share of the largest output


@dataclass
class Audit(Record):
    """How far refits of these kinds are from the first fit. NaN marks a fit that failed."""

    repeated: list[float] = field(default_factory=list)
    reseeded: list[float] = field(default_factory=list)
    reordered: list[float] = field(default_factory=list)
    nudged: list[float] = field(default_factory=list)  # from `nudges.JumpProbe`
    tightened: list[float] = field(default_factory=list)
    untightened: list[float] = field(default_factory=list)  # those pairs at the usual tolerance
    # How the reseeded and the reordered fits move the predictions that are to be explained.
    explained: list[Array] = field(default_factory=list)


def repeated(base: FittedSample) -> float:
    """The distance to a second fit with the same rows and seed. It should be 0."""
    refit = fit_sample(base.learner, base.space, base.X, base.y, base.seed)
    return distance_beyond_error(base, refit)


def reseeded(base: FittedSample, draw: int, *, fixed_too: bool) -> float:
    """The distance to `with_other_seed`."""
    return distance_beyond_error(base, with_other_seed(base, draw, fixed_too=fixed_too))


def reordered(base: FittedSample, draw: int) -> float:
    """The distance to `in_other_order`."""
    return distance_beyond_error(base, in_other_order(base, draw))


def with_other_seed(base: FittedSample, draw: int, *, fixed_too: bool) -> FittedSample | Failure:
    """A fit on the same rows with another seed.

    With `fixed_too`, even the seeds that the user set in the estimator are replaced.
    """
    seed = fit_seed(base.seed, "reseed", draw)
    return fit_sample(base.learner, base.space, base.X, base.y, seed, reseed=fixed_too)


def in_other_order(base: FittedSample, draw: int) -> FittedSample | Failure:
    """A fit with the same seed on the same rows in another order."""
    order = stream(base.seed, "reorder", draw).permutation(len(base.y))
    learner = base.learner
    if learner.weights is not None:
        learner = learner.weighted(learner.weights[order])
    return fit_sample(learner, base.space, rows.take(base.X, order), base.y[order], base.seed)


def tightened(base: FittedSample, changes: Changes) -> list[float]:
    """The distances to the neighbours with every `tol` far smaller; empty if there is no `tol`."""
    if base.learner.is_exact or not settings.tolerances(base.learner.estimator):
        return []
    refit = fit_sample(base.learner.tightened(), base.space, base.X, base.y, base.seed)
    if isinstance(refit, Failure):
        return [math.nan] * len(changes)
    return [float(distance) for distance in refit.compare(changes).distance]


def distance_beyond_error(base: FittedSample, refit: FittedSample | Failure) -> float:
    """The distance between two fits, or 0 if certified errors and rounding can explain it."""
    if isinstance(refit, Failure):
        return math.nan
    distance, error = base.gap_to(refit)
    noise = np.nan_to_num(error) + base.rounding
    return distance if distance > noise else 0.0


def interpolates(base: FittedSample) -> bool:
    """Whether a model that is not linear gives back its training targets, as a full tree does."""
    is_linear = isinstance(base.fit, LinearFits) and base.fit.encoder is None
    if is_linear or not isinstance(base.space, PredictionSpace):
        return False
    targets = base.learner.target.encode(base.y)
    outputs = base.fit.outputs(base.X, base.space.kind)[0]
    if outputs.shape != targets.shape:
        return False
    largest_residual = np.abs(outputs - targets).max()
    return bool(largest_residual <= _INTERPOLATION_TOLERANCE * np.ptp(targets))


def is_constant(fit: Fits, points: Features) -> bool:
    """Whether the fit gives the same output at every point, although the points differ."""
    kind = next(kind for kind in ("scores", "probabilities", "labels") if fit.offers(kind))
    try:
        outputs = fit.outputs(points, kind)[0]
    except ValueError:  # a missing class leaves no aligned scores
        outputs = fit.outputs(points, "labels")[0]
    if np.ptp(outputs, axis=0).max() > _CONSTANT_TOLERANCE * np.abs(outputs).max():
        return False
    equals_first_point = rows.matching(points, np.zeros(len(outputs), dtype=int), points)
    return not equals_first_point.all()
