"""Extra fits that tell whether a distance measures the data, or only a seed or a tolerance."""

import math
from dataclasses import dataclass, field

import numpy as np

from stabexp._types import Features
from stabexp.adapters import settings
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.data import rows
from stabexp.data.changes import Changes
from stabexp.engine.fitted import FittedSample, fit_sample
from stabexp.engine.seeds import fit_seed, stream
from stabexp.execution.guard import Failure
from stabexp.execution.records import Record
from stabexp.norms.space import PredictionSpace


@dataclass
class Audit(Record):
    repeated: list[float] = field(default_factory=list)
    reseeded: list[float] = field(default_factory=list)
    reordered: list[float] = field(default_factory=list)
    tightened: list[float] = field(default_factory=list)
    loose: list[float] = field(default_factory=list)  # the same pairs as they were measured


def _beyond_error(base: FittedSample, other: FittedSample | Failure) -> float:
    """How far two fits are surely apart: certified errors and rounding do not count."""
    if isinstance(other, Failure):
        return math.nan
    distance, error = base.gap_to(other)
    noise = np.nan_to_num(error) + base.rounding
    return distance if distance > noise else 0.0


def repeated(base: FittedSample) -> float:
    """The distance to a second fit with the same rows and seed. It should be 0."""
    return _beyond_error(base, fit_sample(base.learner, base.space, base.X, base.y, base.seed))


def reseeded(base: FittedSample, draw: int, *, fixed_too: bool) -> float:
    """The distance to a fit on the same rows with another seed."""
    seed = fit_seed(base.seed, "reseed", draw)
    other = fit_sample(base.learner, base.space, base.X, base.y, seed, reseed=fixed_too)
    return _beyond_error(base, other)


def reordered(base: FittedSample, draw: int) -> float:
    """The distance to a fit with the same seed on the same rows in another order."""
    order = stream(base.seed, "reorder", draw).permutation(len(base.y))
    X, y = rows.take(base.X, order), base.y[order]
    weights = base.learner.weights
    learner = base.learner.weighted(None if weights is None else weights[order])
    return _beyond_error(base, fit_sample(learner, base.space, X, y, base.seed))


def tightened(base: FittedSample, changes: Changes) -> list[float]:
    """The distances again with every `tol` far smaller; none if there is no such setting."""
    if base.learner.is_exact or not settings.tolerances(base.learner.estimator):
        return []
    tight = fit_sample(base.learner.tightened(), base.space, base.X, base.y, base.seed)
    if isinstance(tight, Failure):
        return [math.nan] * len(changes)
    return [float(distance) for distance in tight.compare(changes).distance]


def interpolates(base: FittedSample) -> bool:
    """Whether a model that is not linear gives back its training targets, as a full tree does."""
    if isinstance(base.fit, LinearFits) or not isinstance(base.space, PredictionSpace):
        return False
    targets = base.learner.target.encode(base.y)
    outputs = base.fit.outputs(base.X, base.space.kind)[0]
    return outputs.shape == targets.shape and bool(
        np.abs(outputs - targets).max() <= 1e-3 * np.ptp(targets)
    )


def is_constant(fit: Fits, points: Features) -> bool:
    """Whether the fit gives the same output at every point, although the points differ."""
    kind = next(k for k in ("scores", "probabilities", "labels") if fit.offers(k))
    try:
        outputs = fit.outputs(points, kind)[0]
    except ValueError:  # a missing class leaves no aligned scores
        outputs = fit.outputs(points, "labels")[0]
    if np.ptp(outputs, axis=0).max() > 1e-13 * np.abs(outputs).max():
        return False
    return not rows.matching(points, np.zeros(len(outputs), dtype=int), points).all()
