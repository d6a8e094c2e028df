"""One trial as quantities see it: h_S with its losses, and its neighbours in batches."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.adapters.fits import Fits, LinearFits, ModelFit
from stabexp.adapters.learner import Batch
from stabexp.data import rows
from stabexp.data.changes import Changes
from stabexp.engine import audit, risks
from stabexp.engine.fitted import Comparison, FittedSample
from stabexp.engine.plan import Cell
from stabexp.execution.records import Record
from stabexp.norms.linked import with_intercept


@dataclass
class Risks(Record):
    risk: float = math.nan
    error: float = math.nan  # the standard error from the test points
    empirical: float = math.nan
    held_out: float = math.nan  # on a table, on the rows set aside or else not drawn; or the risk
    is_constant: bool = False
    largest_loss: float = math.nan  # in absolute value, at a test point
    held_out_error: float = 0.0  # from the choice of the rows set aside
    waiting: Array | None = None  # the coefficients, where the risk is found later with others

    def take(self, found: risks.OnTest, k: int) -> None:
        self.risk = self.held_out = float(found.risk[k])
        self.error, self.largest_loss = float(found.error[k]), float(found.largest_loss[k])


@dataclass
class Watched(Record):
    outputs: Array  # NaN at the rows that the sample holds
    labels: Array | None


@dataclass
class Fault(Record):
    """A quantity gave no number for a pair whose fits worked."""

    quantity: str
    pair: int
    message: str
    is_infinite: bool = False  # it gave +∞, which is above every bound


class Neighbourhood:
    """h_S, with its losses on the test points and on the examples that the changes touch."""

    def __init__(
        self,
        cell: Cell,
        base: FittedSample,
        changes: Changes,
        undrawn: Array | None = None,
        may_wait: bool = False,
    ) -> None:
        self.cell, self.scoring, self.base, self.changes = cell, cell.scoring, base, changes
        self.faults: list[Fault] = []
        points, scoring = cell.source.points(cell.n), cell.scoring
        # In the prediction norm each fit is evaluated on all of these points anyway.
        shared = cell.norm.kind == "predictions" and cell.norm.outputs == scoring.kind
        shared = shared and cell.points is None and isinstance(base.fit, ModelFit)
        self.test = points.norm if shared else points.loss
        self.touched = changes.touched(base.X, base.y)
        fit = self.quickest(base.fit)
        waits = may_wait and risks.can_wait(cell, base.fit)
        losses = np.full(1, np.nan) if waits else scoring.losses(fit, *points.risk)[0]
        is_known = points.risk is points.norm and not waits
        on_test = losses if is_known else scoring.losses(fit, *self.test)[0]
        self.at_test = on_test[: len(points.loss[1])]  # the loss's points are the norm's first
        is_constant = audit.is_constant(fit, self.test[0])
        empirical = scoring.losses(fit, base.X, base.y)[0]
        self.at_touched = scoring.losses(fit, *self.touched)[0]
        self.sees_every_row = points.exact and points.loss is points.risk
        self.risks = Risks(
            empirical=float(empirical.sum()) / len(empirical), is_constant=is_constant
        )
        self.risks.take(risks.of_losses(losses, cell), 0)
        if waits and isinstance(base.fit, LinearFits):
            self.risks.waiting = with_intercept(base.fit)[0, 0]
        elif cell.source.held_out:
            on_rows = scoring.losses(fit, *cell.source.held_out)[0]
            self.risks.held_out = float(on_rows.mean())
            self.risks.held_out_error = float(on_rows.std(ddof=1)) / math.sqrt(len(on_rows))
        elif undrawn is not None and (table := cell.source.finite) is not None:
            on_rows = losses if points.exact else scoring.losses(fit, table.X, table.y)[0]
            undrawn = undrawn[points.order]
            self.risks.held_out = float(on_rows[undrawn].mean()) if undrawn.any() else math.nan

    def watch(self, undrawn: Array | None) -> Watched:
        """What h_S predicts on rows that it has not seen."""
        cell, fit = self.cell, self.base.fit
        X, is_classifier = cell.source.watched(cell.n), bool(cell.learner.target.classes)
        fit = fit if is_classifier else self.quickest(fit)
        outputs = np.array(fit.outputs(X, cell.outputs)[0])
        labels = fit.outputs(X, "labels")[0] > 0 if is_classifier else None
        if undrawn is not None and cell.source.table is not None:
            outputs[~undrawn[cell.source.points(cell.n).norm_rows[: len(outputs)]]] = np.nan
        return Watched(outputs, labels)

    def quickest(self, fits: Fits) -> Fits:
        """A product with the checked coefficients is far cheaper than the model's own call."""
        on_scores = self.scoring.theory is not None
        return (fits.affine or fits) if isinstance(fits, ModelFit) and on_scores else fits

    def compare(
        self, quantities: Mapping[str, "PairFunction"], batch: Batch | None = None
    ) -> tuple[Comparison, dict[str, Array]]:
        """The distance to each neighbour, and each quantity's value for it."""
        count = len(self.changes)
        values = {name: np.full((count, q.columns), np.nan) for name, q in quantities.items()}

        def look(fits: Fits, which: Array, distance: Array) -> None:
            pairs = Pairs(self, fits, which, distance)
            found = {name: quantity.compute(pairs) for name, quantity in quantities.items()}
            for name, each in found.items():  # all or none, since a failed fit gives no number
                values[name][which] = np.reshape(each, (len(which), -1))

        return self.base.compare(self.changes, look, len(self.test[1]), batch), values


@dataclass
class Pairs:
    """h_S with each of the `fits` after the changes `which`. Every array has a row for each."""

    around: Neighbourhood
    fits: Fits
    which: Array
    distance: Array

    @cached_property
    def loss_moves(self) -> Array:
        """The absolute change of the loss at each test point."""
        before = self.around
        after = before.scoring.losses(before.quickest(self.fits), *before.test)
        moved = after[:, : len(before.at_test)] - before.at_test
        return self._exact(np.abs(moved, out=moved))

    @cached_property
    def loss_rises(self) -> Array:
        """The rise of the loss on the examples that leave ([:, 0]) and that enter ([:, 1])."""
        before, fits = self.around, self.around.quickest(self.fits)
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
        if self.around.base.space.is_faithful:  # the same hypothesis, but for rounding
            changes[self.distance == 0] = 0
        return changes


class PairFunction(NamedTuple):
    """`compute` gives a row of `columns` numbers for each pair, or a single number."""

    compute: Callable[[Pairs], Array]
    columns: int = 1
