"""The solver for the hinge and absolute losses, and its neighbours by an active-set method.

Only rows near the kink can change sides when a few rows are replaced. The others keep their dual
variable θ, which leaves a small problem. Its answer is then certified on the whole sample.
"""

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import EPS, blocks, lengths, scores, weighted_sums
from stabexp.learners.solvers import interior
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.solution import PlainSolution, Tolerance, TrainingProblem
from stabexp.theory.objective import Objective


class InteriorPointSolution(PlainSolution):
    """Its neighbours are as accurate as a duality gap can show, whatever the tolerance."""

    def __init__(self, problem: TrainingProblem) -> None:
        super().__init__(problem)
        self.base = interior.minimise(self.X, self.y, self.loss, self.penalty)
        self.coef = self.base.h
        self.error = float(self.base.error)

    @classmethod
    def handles(cls, objective: Objective, is_weighted: bool) -> bool:
        return not objective.loss.is_smooth and super().handles(objective, is_weighted)

    def replaced(self, edits: RowEdits, tolerance: Tolerance) -> tuple[Array, Array]:
        X, y = self.X, self.y
        n, d = X.shape
        coef = np.tile(self.coef, (len(edits), 1))
        errors = self._errors_without_moving(edits)
        goal = max(10 * self.error, 1e-6 * float(lengths(self.coef)))

        distances_to_kink = np.abs(y - X @ self.coef) / np.maximum(lengths(X), 1e-300)
        nearest_first = np.argsort(distances_to_kink, kind="stable")
        free_count = min(2 * d + 16, n)
        while True:
            unsolved = np.flatnonzero(~(errors <= goal))
            free_rows = nearest_first[:free_count]
            values_per_edit = max(n, (len(free_rows) + edits.width - 1) * d)
            for block in blocks(unsolved, values_per_edit, 2**18):
                coef[block], errors[block] = self._solve_with_free_rows(edits[block], free_rows)
            if not unsolved.size or free_count >= n:
                return coef, np.where(errors <= goal, errors, np.inf)
            free_count *= 4

    def _errors_without_moving(self, edits: RowEdits) -> Array:
        """Certify h_S itself where an edit leaves the gradient as it is. Elsewhere give infinity.

        That is the common case: one row without influence is exchanged for another.
        """
        base = self.base
        low, high = self.loss.box(edits.y)
        new_theta = np.where(edits.y > scores(edits.X, base.h), high, low)
        gained = weighted_sums(new_theta, edits.X)
        lost = weighted_sums(base.theta[edits.rows], self.X[edits.rows])
        is_balanced = lengths(gained - lost) <= 1e-9 * lengths(edits.X).sum(axis=1)

        errors = np.full(len(edits), np.inf)
        for block in blocks(np.flatnonzero(is_balanced), len(self.y)):
            h, v, theta = (np.tile(part, (len(block), 1)) for part in (base.h, base.v, base.theta))
            errors[block] = self._certify(edits[block], h, v, theta, new_theta[block])
        return errors

    def _solve_with_free_rows(self, edits: RowEdits, free_rows: Array) -> tuple[Array, Array]:
        """Solve with only the `free_rows` and the new rows allowed to change their θ."""
        X, y, base = self.X, self.y, self.base
        n = len(y)
        count = len(edits)
        fixed_theta = base.theta.copy()
        fixed_theta[free_rows] = 0
        pull = (fixed_theta @ X - weighted_sums(fixed_theta[edits.rows], X[edits.rows])) / n

        # A row that leaves becomes a row of zeros, which has no effect on h.
        stays = np.ones((count, n), dtype=bool)
        stays[np.arange(count)[:, None], edits.rows] = False
        small_X = np.hstack([X[free_rows] * stays[:, free_rows, None], edits.X])
        small_y = np.column_stack([np.tile(y[free_rows], (count, 1)), edits.y])

        # One-hot features leave most columns empty, and those keep the coefficient 0.
        is_used = X.any(axis=0) | edits.X.any(axis=(0, 1))
        columns = slice(None) if is_used.all() or not is_used.any() else is_used
        h = np.tile(base.h, (count, 1))
        v = np.tile(base.v, (count, 1))
        small = interior.minimise_batch(
            small_X[..., columns],
            small_y,
            self.loss,
            self.penalty,
            n=n,
            pull=pull[:, columns],
            h=h[:, columns],
            v=v[:, columns],
        )
        h[:, columns] = small.h
        v[:, columns] = small.v
        theta = np.tile(fixed_theta, (count, 1))
        theta[:, free_rows] = small.theta[:, : len(free_rows)]
        new_theta = small.theta[:, len(free_rows) :]
        return h, self._certify(edits, h, v, theta, new_theta)

    def _certify(
        self, edits: RowEdits, h: Array, v: Array, theta: Array, new_theta: Array
    ) -> Array:
        """The error bound of each neighbour, from the duality gap on its whole sample.

        h and v have the shape (edits, d). `theta` (edits, n) is for the rows of the sample, and
        `new_theta` (edits, k) for the new rows.
        """
        X, y = self.X, self.y
        edited_cells = np.arange(len(edits))[:, None], edits.rows
        shape = theta.shape

        def after_edits(of_sample: Array, of_new_rows: Array) -> Array:
            values = np.array(np.broadcast_to(of_sample, shape))
            values[edited_cells] = of_new_rows
            return values

        targets = after_edits(y, edits.y)
        row_scores = after_edits(h @ X.T, np.sum(h[:, None] * edits.X, axis=2))
        row_lengths = after_edits(lengths(X), lengths(edits.X))
        pull = after_edits(theta, np.zeros_like(new_theta)) @ X + weighted_sums(new_theta, edits.X)
        theta = after_edits(theta, new_theta)

        low, high = self.loss.box(targets)
        rounding = EPS * (np.abs(targets) + row_lengths * lengths(h)[:, None])
        gaps = interior.duality_gaps(targets - row_scores, rounding, theta - low, high - theta)
        gradient_rounding = 2 * EPS * (np.abs(theta) * row_lengths).mean(axis=1)
        gradient_norm = lengths(pull / len(y) - v) + gradient_rounding
        objective = self.loss.value(row_scores, targets).mean(axis=1) + self.penalty.value(h)
        gap = np.maximum(gaps.mean(axis=1), 0)
        return self.penalty.error_bound(h, objective, gradient_norm, gap)
