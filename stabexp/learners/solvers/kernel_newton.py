"""A damped Newton method for a smooth loss in an RKHS.

Let W = S² hold the loss's curvatures, and let μ be the problem's `dual_scale`. A step solves a
system in B = μ·I + S·K·S. Conjugate gradients do that in a few products with K if the penalty is
strong, or if a Cholesky factor of an earlier B guides them. Otherwise B is factorised anew.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, cg

from stabexp._types import Array
from stabexp.learners.arrays import EPS
from stabexp.learners.solvers.kernel_problem import Candidate, KernelProblem

# An approximation of the product with B⁻¹.
Preconditioner: TypeAlias = Callable[[Array], Array]

_MAX_STEPS = 500
_MAX_HALVINGS = 60
_MAX_STALLED_STEPS = 3
_STEP_ACCURACY = 1e-3  # the share of the gradient that an inexact step may leave
_ROWS_PER_PRODUCT = 20  # on n rows, a factorisation costs about n/20 products with K


class KernelNewton:
    """It minimises one problem. Its last `preconditioner` also suits that problem's neighbours."""

    def __init__(
        self, problem: KernelProblem, preconditioner: Preconditioner | None = None
    ) -> None:
        self.problem = problem
        self.preconditioner = preconditioner

    def minimise(self, start: Array) -> Candidate:
        """Take steps until the gradient is lost in rounding, and return the best candidate."""
        current = self.problem.certify(start)
        best = current
        stalled_steps = 0
        for _ in range(_MAX_STEPS):
            if best.error <= 2 * best.least_error or stalled_steps > _MAX_STALLED_STEPS:
                break
            try:
                coef, has_descended = self._step(current)
            except np.linalg.LinAlgError:  # the penalty is lost in the kernel's rounding
                break
            current = self.problem.certify(coef)
            # The objective stops telling steps apart long before the gradient does.
            has_progressed = has_descended or current.error < best.error / 2
            stalled_steps = 0 if has_progressed else stalled_steps + 1
            if current.error < best.error:
                best = current
        return best

    def _step(self, current: Candidate) -> tuple[Array, bool]:
        """The next coefficients, and whether their objective is lower by more than rounding."""
        problem = self.problem
        n = len(problem.y)
        slopes, curvatures = problem.loss.derivatives(current.scores, problem.y)
        imbalance = problem.dual_scale * current.coef + slopes  # n times the gradient
        direction = self._direction(imbalance, np.sqrt(np.maximum(curvatures, 0)))
        shifts = problem.scores(direction)

        def objective_at(t: float) -> float:
            scores = current.scores + t * shifts
            squared_norm = (current.coef + t * direction) @ scores
            return float(problem.loss.value(scores, problem.y).mean() + problem.lam * squared_norm)

        objective = objective_at(0)
        descent_rate = min(float(imbalance @ shifts) / n, 0)
        score_rounding = EPS * (np.abs(current.coef) @ problem.row_lengths) * problem.row_lengths
        noise = 8 * (EPS * abs(objective) + np.abs(slopes) @ score_rounding / n)
        for halvings in range(_MAX_HALVINGS):
            t = 0.5**halvings
            new_objective = objective_at(t)
            if new_objective <= objective + 0.25 * t * descent_rate + noise:
                return current.coef + t * direction, new_objective < objective - noise
        return current.coef, False

    def _direction(self, imbalance: Array, roots: Array) -> Array:
        """Solve (μ·I + W·K)·direction = −imbalance. The diagonal of S is in `roots`."""
        problem = self.problem
        mu = problem.dual_scale
        imbalance_scores = problem.scores(imbalance)
        right_side = roots * imbalance_scores
        if not right_side.any():
            return -imbalance / mu

        # A residual ρ leaves the imbalance S·ρ/μ, whose norm the kernel's trace bounds.
        imbalance_norm = math.sqrt(max(float(imbalance @ imbalance_scores), 0))
        gain = roots.max() * np.linalg.norm(problem.row_lengths) / mu
        solution = self._by_conjugate_gradients(
            roots, right_side, float(_STEP_ACCURACY * imbalance_norm / gain)
        )
        if solution is None:
            self.preconditioner = self._factorised(roots)
            solution = self.preconditioner(right_side)
        return np.asarray((roots * solution - imbalance) / mu)

    def _by_conjugate_gradients(
        self, roots: Array, right_side: Array, allowed_residual: float
    ) -> Array | None:
        """The solution in B, or None if that would cost more than a factorisation."""
        problem = self.problem
        n = len(roots)
        affordable_products = n // _ROWS_PER_PRODUCT
        if affordable_products < 5 or not allowed_residual > 0:
            return None

        def times_system(vector: Array) -> Array:
            return np.asarray(problem.dual_scale * vector + roots * problem.scores(roots * vector))

        guide = None
        if self.preconditioner is not None:
            guide = LinearOperator((n, n), self.preconditioner, dtype=float)
        solution, status = cg(
            LinearOperator((n, n), times_system, dtype=float),
            right_side,
            rtol=0,
            atol=allowed_residual,
            maxiter=affordable_products,
            M=guide,
        )
        return np.asarray(solution) if status == 0 else None

    def _factorised(self, roots: Array) -> Preconditioner:
        system = self.problem.gram_of(slice(None))
        system *= roots[:, None]
        system *= roots
        system[np.diag_indices_from(system)] += self.problem.dual_scale
        # The transpose is the same matrix, in the order that LAPACK overwrites without a copy.
        factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
        return lambda vector: np.asarray(cho_solve(factor, vector, check_finite=False))
