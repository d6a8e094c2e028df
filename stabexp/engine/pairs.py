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
from stabexp.adapters.scoring import Scoring
from stabexp.data import rows
from stabexp.data.changes import Changes
from stabexp.engine import audit, risks
from stabexp.engine.fitted import Comparison, FittedSample
from stabexp.engine.plan import Cell
from stabexp.engine.risks import RiskEstimates
from stabexp.execution.records import Record


@dataclass
class Risks(Record):
    """The risks of h_S.

    For a table, `held_out` is the risk on the rows that were set aside, or else on the rows that
    the sample did not draw. For other data it equals `risk`.
    """

    risk: float = math.nan
    error: float = math.nan  # the standard error of `risk`, from the choice of the test points
    empirical: float = math.nan
    held_out: float = math.nan
    is_constant: bool = False  # h_S gives the same output at every test point
    largest_loss: float = math.nan  # in absolute value, at a test point
    held_out_error: float = 0.0  # the standard error from the choice of the rows set aside
    brier: float = math.nan  # like `held_out`, for a learner that gives probabilities
    brier_error: float = 0.0  # the standard error from the choice of its rows
    deferred_coef: Array | None = None  # the coefficients of h_S, if its risk is computed later

    def fill_in(self, estimates: RiskEstimates, index: int) -> None:
        """Take the numbers that come from the test points from one entry of `estimates`."""
        self.risk = float(estimates.risk[index])
        self.held_out = self.risk
        self.error = float(estimates.error[index])
        self.largest_loss = float(estimates.largest_loss[index])


@dataclass
class UnseenPredictions(Record):
    """What h_S predicts at the rows on which trials are compared. The shape is (rows, columns)."""

    outputs: Array  # NaN at the rows that the sample holds
    labels: Array | None  # for a classifier


@dataclass
class Fault(Record):
    """A quantity gave no number for a pair whose fits worked, or a statistic for such a sample."""

    quantity: str
    pair: int
    message: str = ""
    is_infinite: bool = False  # the quantity gave +∞, which is above every bound


class PairFunction(NamedTuple):
    """A quantity of pairs. `compute` gives one number, or a row of `columns`, for each pair."""

    compute: Callable[["Pairs"], Array]
    columns: int = 1

    def blank_values(self, pairs: int) -> Array:
        return np.full((pairs, self.columns), np.nan)


class Neighbourhood:
    """h_S and the changes to S, with the losses of h_S that its neighbours are compared with.

    Attributes
    ----------
    test_points : the examples on which each neighbour is evaluated.
    test_losses : the losses of h_S on the first of those, where losses are compared.
    touched, touched_losses : the examples that leave or enter, and the losses of h_S on them.
    sees_every_row : whether `test_losses` cover the whole distribution.
    faults : the pairs for which a quantity gave no number, so far.
    """

    def __init__(
        self,
        cell: Cell,
        base: FittedSample,
        changes: Changes,
        undrawn: Array | None = None,
        may_defer: bool = False,
    ) -> None:
        """`undrawn` marks a table's rows that S lacks. With `may_defer`, the risk may stay NaN."""
        self.cell = cell
        self.scoring = cell.scoring
        self.base = base
        self.changes = changes
        self.faults: list[Fault] = []

        points = cell.source.points(cell.n)
        self.test_points = points.norm if self._norm_gives_losses() else points.loss
        self.touched = changes.touched(base.X, base.y)
        self.sees_every_row = points.exact and points.loss is points.risk

        fit = self.for_losses(base.fit)
        is_deferred = may_defer and risks.can_defer(cell, base.fit)
        if is_deferred:
            risk_losses = np.full(1, np.nan)
        else:
            risk_losses = self.scoring.losses(fit, *points.risk)[0]
        if points.risk is points.norm and not is_deferred:
            test_losses = risk_losses
        else:
            test_losses = self.scoring.losses(fit, *self.test_points)[0]
        self.test_losses = test_losses[: len(points.loss[1])]  # `loss` is the start of `norm`
        is_constant = audit.is_constant(fit, self.test_points[0])
        training_losses = self.scoring.losses(fit, base.X, base.y)[0]
        self.touched_losses = self.scoring.losses(fit, *self.touched)[0]

        empirical_risk = float(training_losses.sum()) / len(training_losses)
        self.risks = Risks(empirical=empirical_risk, is_constant=is_constant)
        self.risks.fill_in(risks.from_losses(risk_losses, cell), 0)
        if is_deferred and isinstance(base.fit, LinearFits):
            self.risks.deferred_coef = base.fit.parameters[0, 0]
        else:
            self._record_held_out_risk(fit, risk_losses, undrawn)

    def _norm_gives_losses(self) -> bool:
        """Whether the norm evaluates each model on all its points anyway, as the loss needs it."""
        norm = self.cell.norm
        has_same_outputs = norm.kind == "predictions" and norm.outputs == self.scoring.kind
        return has_same_outputs and self.cell.points is None and isinstance(self.base.fit, ModelFit)

    def _record_held_out_risk(self, fit: Fits, risk_losses: Array, undrawn: Array | None) -> None:
        source = self.cell.source
        if source.held_out:
            losses = self.scoring.losses(fit, *source.held_out)[0]
            self.risks.held_out = float(losses.mean())
            self.risks.held_out_error = float(losses.std(ddof=1)) / math.sqrt(len(losses))
        elif undrawn is not None and source.sampled_table is not None:
            points = source.points(self.cell.n)
            losses = risk_losses
            if not points.exact:
                losses = self.scoring.losses(fit, source.sampled_table.X, source.sampled_table.y)[0]
            undrawn_losses = losses[undrawn[points.risk_rows]]
            self.risks.held_out = float(undrawn_losses.mean()) if undrawn_losses.size else math.nan

    def record_brier(self, undrawn: Array | None) -> None:
        """Score the probabilities of h_S on the rows that it has not seen."""
        cell = self.cell
        target = cell.learner.target
        if len(target.classes) != 1 or not self.base.fit.offers("probabilities"):
            return
        X, y = cell.source.held_out or cell.source.unseen(cell.n, undrawn)
        if len(y) < 2:
            return
        losses = Scoring("brier", target).losses(self.base.fit, X, y)[0]
        self.risks.brier = float(losses.mean())
        if undrawn is None:  # all trials then share their rows
            self.risks.brier_error = float(losses.std(ddof=1)) / math.sqrt(len(losses))

    def watch(self, undrawn: Array | None) -> UnseenPredictions:
        """What h_S predicts on rows that it has not seen."""
        cell = self.cell
        X = cell.source.watched(cell.n)
        is_classifier = bool(cell.learner.target.classes)
        fit = self.base.fit if is_classifier else self.for_losses(self.base.fit)
        outputs = np.array(fit.outputs(X, cell.outputs)[0])
        labels = None
        if is_classifier:
            labels = fit.outputs(X, "labels")[0] > 0
        if undrawn is not None and cell.source.table is not None:
            watched_rows = cell.source.points(cell.n).norm_rows[: len(outputs)]
            outputs[~undrawn[watched_rows]] = np.nan
        return UnseenPredictions(outputs, labels)

    def for_losses(self, fits: Fits) -> Fits:
        """The fits in the form that gives their losses most quickly.

        For a loss of the scores, a product with a model's checked coefficients is far cheaper than
        the model's own call.
        """
        if isinstance(fits, ModelFit) and fits.affine and self.scoring.theory is not None:
            return fits.affine
        return fits

    def compare(
        self, quantities: Mapping[str, PairFunction], batch: Batch | None = None
    ) -> tuple[Comparison, dict[str, Array]]:
        """The distance to each neighbour, and each quantity's values as (neighbours, columns)."""
        count = len(self.changes)
        values = {name: quantity.blank_values(count) for name, quantity in quantities.items()}

        def record_quantities(fits: Fits, which: Array, distance: Array) -> None:
            pairs = Pairs(self, fits, which, distance)
            # All are computed before any is stored, since a failed fit must give no number.
            computed = {name: quantity.compute(pairs) for name, quantity in quantities.items()}
            for name, batch_values in computed.items():
                values[name][which] = np.reshape(batch_values, (len(which), -1))

        width = len(self.test_points[1])
        return self.base.compare(self.changes, record_quantities, width, batch), values


@dataclass
class Pairs:
    """A batch of pairs: h_S with each of some neighbours. Every array has a row for each pair."""

    neighbourhood: Neighbourhood
    fits: Fits  # of the neighbours
    which: Array  # the places of the neighbours among the changes
    distance: Array

    @cached_property
    def loss_changes(self) -> Array:
        """The absolute change of the loss, with the shape (pairs, test points)."""
        around = self.neighbourhood
        before = around.test_losses
        after = around.scoring.losses(around.for_losses(self.fits), *around.test_points)
        difference = after[:, : len(before)] - before
        return self._zero_where_unmoved(np.abs(difference, out=difference))

    @cached_property
    def loss_rises(self) -> Array:
        """The rise of the loss on the examples that each change touches.

        The shape is (pairs, sides, k). Side 0 holds the k examples that leave, and under
        replacement side 1 holds the k that enter.
        """
        around = self.neighbourhood
        fits = around.for_losses(self.fits)
        # The places in `neighbourhood.touched`, with the shape (sides, pairs, k).
        places = np.arange(len(around.touched_losses)).reshape(-1, *around.changes.at.shape)
        places = places[:, self.which]
        flat_places = places.ravel()
        touched_X, touched_y = around.touched
        X = rows.take(touched_X, flat_places)
        y = touched_y[flat_places]

        if isinstance(fits, LinearFits) and len(fits) > 1:
            k = places.shape[2]
            fit_of_example = np.arange(len(flat_places)) // k % len(fits)
            after = around.scoring.paired_losses(fits[fit_of_example], X, y)
        else:
            after = around.scoring.losses(fits, X, y)[0]
        rises = (after - around.touched_losses[flat_places]).reshape(places.shape)
        return self._zero_where_unmoved(rises.swapaxes(0, 1))

    def _zero_where_unmoved(self, differences: Array) -> Array:
        """Two fits at a distance of 0 are the same hypothesis, so only rounding separates them."""
        if self.neighbourhood.base.space.is_faithful:
            differences[self.distance == 0] = 0
        return differences
