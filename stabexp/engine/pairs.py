"""The losses of one trial: the risks of h_S, and what quantities see of it and its neighbours."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stabexp._types import Array
from stabexp.adapters.fits import Fits, LinearFits, ModelFit
from stabexp.data import rows
from stabexp.data.changes import Changes
from stabexp.engine import audit
from stabexp.engine.fitted import Comparison, FittedSample
from stabexp.engine.plan import Cell
from stabexp.execution.records import Record


@dataclass
class Risks(Record):
    risk: float
    error: float  # the standard error from the test points
    empirical: float
    is_constant: bool


class Losses:
    """Those of h_S, on the test points and on the examples that the changes touch."""

    def __init__(self, cell: Cell, base: FittedSample, changes: Changes) -> None:
        self.scoring, self.base, self.changes = cell.scoring, base, changes
        points, scoring = cell.source.points(cell.n), cell.scoring
        # In the prediction norm each fit is evaluated on all of these points anyway.
        shared = cell.norm.kind == "predictions" and cell.norm.outputs == scoring.kind
        self.test = points.norm if shared and isinstance(base.fit, ModelFit) else points.loss
        self.touched = changes.touched(base.X, base.y)
        fit = self.quickest(base.fit)
        risks = scoring.losses(fit, *points.risk)[0]
        on_test = risks if points.risk is points.norm else scoring.losses(fit, *self.test)[0]
        self.at_test = on_test[: len(points.loss[1])]  # the loss's points are the norm's first
        is_constant = audit.is_constant(fit, self.test[0])
        empirical = scoring.losses(fit, base.X, base.y)[0]
        self.at_touched = scoring.losses(fit, *self.touched)[0]
        risk = float(risks.sum()) / len(risks)
        variance = max(float(risks @ risks) / len(risks) - risk**2, 0)
        error = 0.0 if points.exact else math.sqrt(variance / len(risks))
        self.risks = Risks(risk, error, float(empirical.sum()) / len(empirical), is_constant)

    def quickest(self, fits: Fits) -> Fits:
        """A product with the checked coefficients is far cheaper than the model's own call."""
        on_scores = self.scoring.theory is not None
        return (fits.affine or fits) if isinstance(fits, ModelFit) and on_scores else fits

    def compare(self, quantities: Mapping[str, "OfPairs"]) -> tuple[Comparison, dict[str, Array]]:
        """The distance to each neighbour, and each quantity's value for it."""
        values = {name: np.full(len(self.changes), np.nan) for name in quantities}

        def look(fits: Fits, which: Array, distance: Array) -> None:
            pairs = Pairs(self, fits, which, distance)
            found = {name: quantity(pairs) for name, quantity in quantities.items()}
            for name, each in found.items():  # all or none, since a failed fit gives no number
                values[name][which] = each

        return self.base.compare(self.changes, look, len(self.test[1])), values


@dataclass
class Pairs:
    """h_S with each of the `fits` after the changes `which`. Every array has a row for each."""

    losses: Losses
    fits: Fits
    which: Array
    distance: Array

    @cached_property
    def loss_moves(self) -> Array:
        """The absolute change of the loss at each test point."""
        before = self.losses
        after = before.scoring.losses(before.quickest(self.fits), *before.test)
        moved = after[:, : len(before.at_test)] - before.at_test
        return self._exact(np.abs(moved, out=moved))

    @cached_property
    def loss_rises(self) -> Array:
        """The rise of the loss on the examples that leave ([:, 0]) and that enter ([:, 1])."""
        before, fits = self.losses, self.losses.quickest(self.fits)
        places = np.arange(len(before.at_touched)).reshape(-1, *before.changes.at.shape)
        places = places[:, self.which]
        at = places.ravel()
        touched = rows.take(before.touched[0], at), before.touched[1][at]
        if isinstance(fits, LinearFits) and len(fits) > 1:
            owners = np.arange(len(at)) // places.shape[2] % len(fits)
            after = before.scoring.own_losses(fits[owners], *touched)
        else:
            after = before.scoring.losses(fits, *touched)[0]
        return self._exact((after - before.at_touched[at]).reshape(places.shape).swapaxes(0, 1))

    def _exact(self, changes: Array) -> Array:
        if self.losses.base.space.is_faithful:  # the same hypothesis, but for rounding
            changes[self.distance == 0] = 0
        return changes


OfPairs = Callable[[Pairs], Array]
