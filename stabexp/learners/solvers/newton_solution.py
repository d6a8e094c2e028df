"""The damped Newton solver, and its neighbours by batched steps from the sample's own minimiser."""

from dataclasses import replace

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import (
    blocks,
    dots,
    gram,
    in_fast_order,
    lengths,
    scores,
    solve_each,
    weighted_sums,
)
from stabexp.learners.solvers import newton
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.solution import (
    Neighbours,
    NoMinimiserError,
    PlainSolution,
    Tolerance,
    TrainingProblem,
)
from stabexp.learners.solvers.whitened_solution import MAX_FEATURES, WhitenedSolution
from stabexp.theory.objective import Objective

_MAX_BATCHED_STEPS = 25


class DampedNewtonSolution(PlainSolution):
    """For any smooth loss and any p. Its certificate is the gradient over the penalty's modulus."""

    def __init__(self, problem: TrainingProblem) -> None:
        super().__init__(problem)
        self.base = newton.minimise(self.X, self.y, self.loss, self.penalty)
        self.coef = self.base.h
        self.error = float(self.base.error)

    @classmethod
    def handles(cls, objective: Objective, is_weighted: bool) -> bool:
        return objective.loss.is_smooth and super().handles(objective, is_weighted)

    def neighbours(self, edits: RowEdits, tolerance: Tolerance) -> Neighbours:
        if not self._whitening_pays(len(edits)):
            return super().neighbours(edits, tolerance)
        try:
            whitened = WhitenedSolution(replace(self.problem, start=np.append(self.coef, 0.0)))
        except NoMinimiserError:
            return super().neighbours(edits, tolerance)
        coef, _, errors, *_ = whitened.neighbours(edits, replace(tolerance, is_euclidean=True))
        unsolved = np.flatnonzero(~np.isfinite(errors))
        if unsolved.size:
            coef[unsolved], _, errors[unsolved], *_ = super().neighbours(edits[unsolved], tolerance)
        return Neighbours(coef, None, errors)

    def _whitening_pays(self, edit_count: int) -> bool:
        """On a wide sample, one d × d Hessian costs less than many solves of size n × n."""
        n, d = self.X.shape
        if not (n < d <= MAX_FEATURES and edit_count * n * n >= d * d):
            return False
        return WhitenedSolution.handles(self.problem.objective, is_weighted=False)

    def replaced(self, edits: RowEdits, tolerance: Tolerance) -> tuple[Array, Array]:
        n, d = self.X.shape
        X = self.X
        coef = np.tile(self.coef, (len(edits), 1))
        errors = np.full(len(edits), np.inf)
        # A Hessian of d × d values pays only while it is smaller than the sample.
        if d <= n:
            X = in_fast_order(X)
            curvatures = self.loss.curvature(X @ self.coef, self.y)
            hessian = gram(X.T, curvatures / n)
            rounding = newton.gradient_rounding(lengths(X), self.base.theta, curvatures, self.coef)
            for block in blocks(np.arange(len(edits)), max(n // 4, d * d, edits.width * d)):
                coef[block], errors[block] = self._batched_steps(
                    X, edits[block], hessian, rounding, tolerance.relative
                )
        for j in np.flatnonzero(~np.isfinite(errors)).tolist():
            sample = edits.replaced_sample(X, self.y, j)
            warm_started = newton.minimise(*sample, self.loss, self.penalty, start=self.base)
            coef[j] = warm_started.h
            errors[j] = warm_started.error
        return coef, errors

    def _batched_steps(
        self, X: Array, edits: RowEdits, hessian: Array, rounding: float, relative_error: float
    ) -> tuple[Array, Array]:
        """Quasi-Newton steps for all edits at once: exact gradients, with the Hessian at h_S.

        The error stays infinite for an edit whose gradient does not fall fast enough.
        """
        n, d = X.shape
        y, loss, penalty, base = self.y, self.loss, self.penalty, self.base
        base_objective = np.array(loss.value(X @ base.h, y).mean() + penalty.value(base.h))
        old_rows = X[edits.rows]
        old_targets = y[edits.rows]
        all_h = np.tile(base.h, (len(edits), 1))
        all_v = np.tile(base.v, (len(edits), 1))
        errors = np.full(len(edits), np.inf)
        last_gradient_norm = np.full(len(edits), np.inf)

        active = np.arange(len(edits))
        for _ in range(_MAX_BATCHED_STEPS):
            h = all_h[active]
            x_old, y_old = old_rows[active], old_targets[active]
            x_new, y_new = edits.X[active], edits.y[active]
            new_scores = dots(x_new, h[:, None])
            has_moved = bool((h != base.h).any())
            slopes = loss.slope(h @ X.T, y) if has_moved else -base.theta
            gained = weighted_sums(loss.slope(new_scores, y_new), x_new)
            lost = weighted_sums(loss.slope(dots(x_old, h[:, None]), y_old), x_old)
            gradient = (slopes @ X + gained - lost) / n + all_v[active]
            gradient_norm = lengths(gradient)

            # The neighbour's minimum is at most its objective at h_S.
            objective = base_objective + loss.value(scores(x_new, base.h), y_new).sum(axis=1) / n
            objective = np.maximum(objective, penalty.value(h))
            bounds = penalty.error_bound(h, objective, gradient_norm + 2 * rounding, 0.0)
            is_accurate = bounds <= relative_error * lengths(h - base.h)
            is_done = is_accurate | (gradient_norm <= 8 * rounding)
            errors[active[is_done]] = bounds[is_done]

            goes_on = ~is_done & (gradient_norm < 0.7 * last_gradient_norm[active])
            last_gradient_norm[active] = gradient_norm
            if not goes_on.any():
                break
            active, h = active[goes_on], h[goes_on]
            x_old, x_new = x_old[goes_on], x_new[goes_on]

            new_curvatures = loss.curvature(new_scores[goes_on], y_new[goes_on])
            old_curvatures = loss.curvature(scores(x_old, base.h), y_old[goes_on])
            weighted_new = new_curvatures[..., None] * x_new / n
            weighted_old = old_curvatures[..., None] * x_old / n
            weighted = np.hstack([weighted_new, -weighted_old]).swapaxes(1, 2)
            hessians = hessian + weighted @ np.hstack([x_new, x_old])
            inverse_curvature = penalty.inverse_curvature(h)
            systems = np.eye(d) + hessians * inverse_curvature[:, None, :]
            dv = solve_each(systems, -gradient[goes_on])
            all_h[active], all_v[active] = penalty.project(
                h + inverse_curvature * dv, all_v[active] + dv, np.diagonal(hessian)
            )
        return all_h, errors
