"""Regularised ERM in an RKHS for any convex loss, and its neighbours from warm starts."""

import math
from dataclasses import replace

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import lengths
from stabexp.learners.solvers import kernel_working_set
from stabexp.learners.solvers.kernel_newton import KernelNewton, Preconditioner
from stabexp.learners.solvers.kernel_problem import Candidate, KernelProblem
from stabexp.learners.solvers.kernel_ridge import ErrorGains, KernelNeighbours, LandmarkEdits
from stabexp.learners.solvers.solution import NoMinimiserError
from stabexp.theory.kernels import KernelMatrix
from stabexp.theory.losses import Loss


class KernelRERMSolution:
    """The minimiser on one sample. Its `error`, and its neighbours', is in the kernel's norm."""

    gains = ErrorGains(in_rkhs=1.0, on_sample=math.inf, light_rows=np.zeros(0, dtype=int))

    def __init__(self, gram: KernelMatrix, y: Array, loss: Loss, lam: float) -> None:
        if not np.isfinite(gram.rounding):
            raise NoMinimiserError("The kernel’s values overflow. Scale the columns.")
        n = len(y)
        self.problem = KernelProblem(gram, np.arange(n), y, loss, lam)
        self._preconditioner: Preconditioner | None = None
        with np.errstate(all="ignore"):  # the certificate shows whatever went wrong
            if loss.is_smooth:
                newton = KernelNewton(self.problem)
                self.base = newton.minimise(np.zeros(n))
                self._preconditioner = newton.preconditioner
            else:
                self.base = kernel_working_set.minimise(self.problem)
        self.coef = self.base.coef
        self.error = self.base.error

    def neighbours(self, edits: LandmarkEdits, gram: KernelMatrix) -> KernelNeighbours:
        """The first landmarks of `gram` are the sample's rows."""
        count = len(edits.leaving)
        n = len(self.coef)
        base_coef = np.pad(self.coef, (0, len(gram.values) - n))
        base_scores = gram.values @ base_coef
        coef = np.empty((count, len(base_coef)))
        entering_coef = np.empty(edits.entering.shape)
        errors = np.empty(count)
        for j, leaving in enumerate(edits.leaving):
            # A new row takes the place of the old one, and a removal closes the gap.
            places = np.arange(n)
            landmarks = np.arange(n)
            y = self.problem.y.copy()
            if edits.entering.size:
                landmarks[leaving] = edits.entering[j]
                y[leaving] = edits.y[j]
            else:
                places = np.delete(places, leaving)
            problem = replace(self.problem, gram=gram, landmarks=landmarks[places], y=y[places])
            is_new = np.isin(places, leaving)
            solved = self._solve_nearby(problem, places, is_new, base_scores[problem.landmarks])

            coef[j] = problem.on_landmarks(solved.coef)
            if edits.entering.size:
                entering_coef[j] = solved.coef[leaving]
            errors[j] = solved.error if solved.has_converged else math.inf
        moves = coef - base_coef
        shifts = moves @ gram.values
        return KernelNeighbours(coef, entering_coef, errors, shifts, gram.rounding * lengths(moves))

    def _solve_nearby(
        self, problem: KernelProblem, places: Array, is_new: Array, base_scores: Array
    ) -> Candidate:
        """`places` are the positions that the problem's rows have in the sample."""
        theta = np.where(is_new, 0, self.problem.dual_scale * self.coef[places])
        start = theta / problem.dual_scale
        if problem.loss.is_smooth:
            return KernelNewton(problem, self._preconditioner_at(places)).minimise(start)
        # Often one row without influence is exchanged for another, and nothing moves.
        unmoved = problem.certify(start)
        if unmoved.error <= 2 * self.error:
            return unmoved
        return kernel_working_set.minimise_from(problem, theta, base_scores, is_free=is_new)

    def _preconditioner_at(self, places: Array) -> Preconditioner | None:
        """The sample's own preconditioner, restricted to some of its rows."""
        whole = self._preconditioner
        if whole is None:
            return None

        def restricted(vector: Array) -> Array:
            padded = np.zeros(len(self.coef))
            padded[places] = vector
            return np.asarray(whole(padded)[places])

        return restricted
