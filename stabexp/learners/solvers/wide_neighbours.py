"""The minimisers of many edited samples, from one inverse of the whole sample's Hessian.

A removal moves the minimiser by a combination of the rows. With a `DualInverse`, it is first
approached in the n coefficients of that combination, with no pass over the data. Every edit is then
certified from its true gradient. Those that need more take steps of conjugate gradients, which are
preconditioned by the inverse, and which also absorb new rows and a refitted scaler.

The last axis of every array counts the edits.
"""

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import blocks, column_dots, column_lengths, lengths
from stabexp.learners.solvers.conjugate import Point
from stabexp.learners.solvers.dual_inverse import DualInverse, InverseWithoutRows, PrimalInverse
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.solution import Neighbours, Tolerance
from stabexp.learners.solvers.wide_edits import EditedDesign

BLOCK_VALUES = 2**21 + 2**18  # in one array of a block; the engine's batches stay whole

_MAX_DUAL_STEPS = 8
_MAX_STEPS = 40  # more would cost more than a refit
_MAX_LINE_STEPS = 20
_TINY_INTERCEPT_STEP = 1e-6


class WideNeighbourSolver:
    """Solves batches of edits around one minimiser, for a loss of one score."""

    def __init__(self, point: Point) -> None:
        self.point = point
        self.design = point.design
        kind = DualInverse if self.design.n <= len(point.v) else PrimalInverse
        self.inverse: DualInverse | PrimalInverse = kind(self.design, point.derivatives.curvatures)
        self.coef, self.intercept = point.design.to_parameters(point.v)

    def solve(self, edits: RowEdits, tolerance: Tolerance) -> Neighbours:
        count = len(edits)
        d = self.coef.shape[1]
        values_per_edit = max(self.design.n, d) * edits.width
        if edits.is_removal and self.design.moments is None:  # no row is made dense
            values_per_edit = max(self.design.n * edits.width, d)
        coef = np.empty((count, d))
        intercepts = np.empty(count)
        errors = np.full(count, np.inf)
        neighbours = Neighbours(coef, intercepts, errors, prediction_errors=errors.copy())
        with np.errstate(all="ignore"):  # a neighbour that runs away ends up uncertified
            for positions in blocks(np.arange(count), values_per_edit, BLOCK_VALUES):
                edited = EditedDesign(self.design, edits[positions])
                if isinstance(self.inverse, DualInverse):
                    v = self._dual_guess(self.inverse, edited, tolerance, positions)
                else:
                    v = np.repeat(self.point.v, len(positions), axis=1)
                self._refine(edited, v, tolerance, positions, neighbours)
        is_declined = np.isinf(neighbours.errors)
        coef[is_declined] = self.coef
        intercepts[is_declined] = self.intercept
        return neighbours

    def _dual_guess(
        self, inverse: DualInverse, edited: EditedDesign, tolerance: Tolerance, positions: Array
    ) -> Array:
        """Points near the minimisers without the edits' old rows, and without a refitted scaler.

        At a minimiser, v = −Σ slope·z/penalty. So a move Σ a·z is exact if each a is the row's old
        slope less its new one over the penalty. Each step solves that to first order.
        """
        point = self.point
        design = self.design
        rows = edited.edits.rows
        old_slopes = point.derivatives.slopes
        curvatures = inverse.curvatures
        row_lengths = design.row_lengths[:, None] + point.norm.reach
        stretch = design.euclidean_stretch(point.norm.reach)
        is_exact_model = edited.edits.is_removal and design.moments is None

        best = np.zeros((design.n, len(rows)))
        best_intercepts = np.zeros(len(rows))
        kept_shares = edited.has_weight[: design.n] / edited.penalty[-1]
        best_residuals = column_lengths(old_slopes * row_lengths * (1 - kept_shares))
        active = np.arange(len(rows))
        targets = None
        for _ in range(_MAX_DUAL_STEPS if is_exact_model else 1):
            system = InverseWithoutRows(inverse, rows[active])
            a, intercepts = system.solve(
                targets, np.zeros(len(active)), old_slopes[rows[active], 0]
            )
            shifts = -a / curvatures if targets is None else targets - a / curvatures
            shifts *= edited.has_weight[: design.n, active]
            slopes = design.loss.slope(point.scores + shifts, design.y[:, None])
            slopes *= design.weights[:, None] * kept_shares[:, active]
            mismatch = old_slopes - slopes - a

            # These lengths treat the rows as orthogonal. They only decide when to stop.
            residuals = column_lengths(mismatch * row_lengths)
            moves = design.units.max() * column_lengths(a * design.row_lengths[:, None])
            is_better = residuals < best_residuals[active]
            best[:, active[is_better]] = a[:, is_better]
            best_intercepts[active[is_better]] = intercepts[is_better]
            is_rough = 3 * stretch * residuals > _allowed_error(tolerance, positions[active], moves)
            # The first step ignores a change of the penalty, so it need not gain anything.
            allowed_share = 2 if targets is None else 1 / 3
            goes_on = is_rough & (residuals < allowed_share * best_residuals[active])
            best_residuals[active[is_better]] = residuals[is_better]
            if not goes_on.any():
                break
            targets = (shifts + (a + mismatch) / curvatures)[:, goes_on]
            active = active[goes_on]

        v = design.row_sums(best)
        if design.has_free_intercept:
            v[-1] = -best_intercepts
        v += point.v
        return v

    def _refine(
        self,
        edited: EditedDesign,
        v: Array,
        tolerance: Tolerance,
        positions: Array,
        neighbours: Neighbours,
    ) -> None:
        """Take steps from v, and store each neighbour at its position once it is certified."""
        assert neighbours.intercepts is not None
        assert neighbours.prediction_errors is not None
        scores = edited.scores(v)
        if self.design.has_free_intercept:
            _polish_intercepts(edited, v, scores)
        search = _ConjugateDirections(self.inverse)
        for _ in range(_MAX_STEPS):
            slopes, curvatures = edited.derivatives(scores)
            gradient = edited.gradient(v, slopes)
            certificate = edited.certify(v, gradient, slopes, curvatures)
            coef, intercepts = edited.to_parameters(v)
            rounding = self.design.centring_rounding(coef)
            errors = certificate.stretch * certificate.errors + rounding
            neighbours.coef[positions] = coef
            neighbours.intercepts[positions] = intercepts
            coef -= self.coef
            moves = np.hypot(lengths(coef), intercepts - self.intercept)

            # No neighbour's gradient gets much smaller than that of the whole sample.
            floor = certificate.rounding + 2 * self.point.gradient_length
            is_accurate = errors <= _allowed_error(tolerance, positions, moves)
            is_possible = np.isfinite(certificate.gradient_lengths) & edited.has_weight.any(axis=0)
            is_at_floor = certificate.gradient_lengths <= floor
            is_done = is_possible & np.isfinite(errors) & (is_accurate | is_at_floor)
            if is_done.any():
                done = positions[is_done]
                neighbours.errors[done] = errors[is_done]
                prediction_errors = edited.prediction_errors(scores, certificate, rounding)
                neighbours.prediction_errors[done] = prediction_errors[is_done]

            going_on = np.flatnonzero(is_possible & ~is_done)
            if not going_on.size:
                return
            if len(going_on) < len(positions):
                positions = positions[going_on]
                edited = edited[going_on]
                search.keep(going_on)
                v = v.take(going_on, axis=1)
                scores = scores.take(going_on, axis=1)
                gradient = gradient.take(going_on, axis=1)
            direction = search.next_direction(edited, gradient)
            shifts = edited.scores(direction)
            amounts = _line_minimum(edited, v, scores, direction, shifts)
            v += amounts * direction
            scores += amounts * shifts


class _ConjugateDirections:
    """Polak and Ribière's directions, preconditioned by the inverse."""

    def __init__(self, inverse: DualInverse | PrimalInverse) -> None:
        self.inverse = inverse
        self.last: tuple[Array, Array, Array] | None = None  # the gradient, size and direction

    def keep(self, which: Array) -> None:
        if self.last is not None:
            gradient, size, direction = self.last
            self.last = (gradient.take(which, axis=1), size[which], direction.take(which, axis=1))

    def next_direction(self, edited: EditedDesign, gradient: Array) -> Array:
        rows = edited.edits.rows
        scales = edited.preconditioner_scales
        if scales is None:
            solved = self.inverse.precondition(gradient, rows)
        else:
            solved = scales * self.inverse.precondition(scales * gradient, rows)
        size = column_dots(gradient, solved)
        direction = -solved
        if self.last is not None:
            last_gradient, last_size, last_direction = self.last
            share = (size - column_dots(last_gradient, solved)) / last_size
            direction += np.maximum(share, 0) * last_direction
        self.last = (gradient, size, direction)
        return direction


def _allowed_error(tolerance: Tolerance, positions: Array, move_lengths: Array) -> Array:
    if tolerance.goals is not None:
        return np.asarray(tolerance.goals[positions])
    return tolerance.relative * move_lengths


def _polish_intercepts(edited: EditedDesign, v: Array, scores: Array) -> None:
    """Take a Newton step in each free intercept alone, if that is tiny. It changes v and `scores`.

    An inverse in single precision errs mostly there, and this step needs no pass over the data.
    """
    slopes, curvatures = edited.derivatives(scores)
    steps = -slopes.sum(axis=0) / curvatures.sum(axis=0)
    steps = np.where(np.abs(steps) < _TINY_INTERCEPT_STEP, steps, 0)
    v[-1] += steps
    scores += steps


def _line_minimum(
    edited: EditedDesign, v: Array, scores: Array, direction: Array, shifts: Array
) -> Array:
    """How far to go along each direction, which shifts the scores by `shifts`.

    A Newton step that shifts a score by up to m is shortened by the factor log(1 + m)/m. With
    that it is sure to descend, since the curvature grows by at most e to the shift.
    """
    penalised = edited.penalty_gradient(direction)
    penalty_slopes = column_dots(penalised, v)
    penalty_curvatures = column_dots(penalised, direction)
    largest_shifts = np.abs(shifts * edited.has_weight).max(axis=0)
    amounts = np.zeros(v.shape[1])
    for _ in range(_MAX_LINE_STEPS):
        slopes, curvatures = edited.derivatives(scores + amounts * shifts)
        slope = column_dots(slopes, shifts) + penalty_slopes + amounts * penalty_curvatures
        step = -slope / (column_dots(curvatures * shifts, shifts) + penalty_curvatures)
        if edited.design.loss.is_quadratic:
            return np.asarray(step)
        step_shifts = np.maximum(np.abs(step) * largest_shifts, 1e-300)
        amounts += step * np.log1p(step_shifts) / step_shifts
        if not (step_shifts > 0.01).any():
            break
    return amounts
