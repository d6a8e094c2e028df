"""A generalised linear model measured by its minimiser, wherever its own solver would stop."""

import math
import warnings
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge

from stabexp._types import Array, Features, Sample
from stabexp.adapters import glms, ols, settings
from stabexp.adapters.columns import Columns
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.adapters.learner import Batch, Learner
from stabexp.adapters.linearised import Linearised
from stabexp.data import rows
from stabexp.data.changes import Changes, Removals, Replacements
from stabexp.errors import InputError
from stabexp.learners.glm import Entering, Glm, Minimum, NoMinimiserError
from stabexp.theory.losses import Poisson, Squared
from stabexp.theory.stability import Problem, Stability

# "converged" is the default of a ranking whose own fit lies near the minimiser.
Exact = bool | Literal["converged"] | None
TOLERANCE = 1e-4  # of a distance
NEAR = 0.05  # a solver's fit counts as converged within this `Minimum.offset`
_MOST_FEATURES, _MOST_UNASKED, _MOST_CELLS = 3000, 300, 2e8  # a fit holds a dense d × d Hessian


def objective_of(solver: Learner, population: list[Sample], *, is_asked: bool = True) -> Glm | str:
    """What it minimises on rows like these, or why that is not known."""
    estimator, X, target = solver.estimator, population[0][0], solver.target
    if isinstance(glm := glms.glm_of(estimator), str):
        return glm
    if solver.outputs > 1:
        return "it has several scores; use two classes, or a single target"
    if not all(rows.is_finite(X) for X, _ in population):
        return "X holds text, NaN or infinite values; use Table(X, y).encoded()"
    if (
        X.shape[1] > (_MOST_FEATURES if is_asked else _MOST_UNASKED)
        or math.prod(X.shape) > _MOST_CELLS
    ):
        return f"X is too large for a dense Hessian ({X.shape[0]:,} × {X.shape[1]:,})"
    if isinstance(glm.loss, Poisson) and any((y < 0).any() for _, y in population):
        return "a count is below 0"
    if sparse.issparse(X) and glm.centres:
        return "the scaler cannot centre sparse rows; set with_mean=False"
    classes = target.classes[0] if target.classes else None
    if not glms.passes_trial(estimator, glm, classes, solver.weights is not None):
        return f"a test fit does not minimise the {glm.loss.name} loss as its settings suggest"
    if not glm.penalty:  # a constant column only repeats the intercept
        drops = type(glms.split(estimator)[1]) is ols.LinearRegression
        counting = Columns(population, not glm.intercept_penalty or glm.centres, drops).at
        glm = replace(glm, idle=tuple(np.setdiff1d(np.arange(X.shape[1]), counting).tolist()))
    return glm


def as_asked(solver: Learner, population: list[Sample], exact: Exact) -> Learner:
    """The adapter for the minimiser if `exact`, and by default if the solver is a direct one."""
    if exact is False or (solver.is_exact and (solver.is_minimiser or not exact)):
        return solver
    is_direct = glms.is_direct(solver.estimator, sparse.issparse(population[0][0]))
    # Without a penalty, a direct solver may still drop small singular values.
    is_plain = glms.is_penalised(solver.estimator) or type(solver.estimator) is ols.LinearRegression
    if not (exact or (is_direct and is_plain)):
        return solver
    if isinstance(glm := objective_of(solver, population, is_asked=exact is True), Glm):
        return Minimised(solver, glm, exact)
    if exact is True and not (is_direct or type(solver.estimator) is KernelRidge):
        raise InputError(
            f"exact=True does not suit this {type(solver.estimator).__name__}: {glm}. "
            "Leave exact out to measure its solver as it runs."
        )
    return solver


class Minimised(Learner):
    """Unless `exact` is True, it leaves a sample with no certain minimiser to the `solver`."""

    needs_global_seed, is_exact, can_vary = False, True, False

    def __init__(self, solver: Learner, glm: Glm, exact: Exact = True) -> None:
        self.solver, self.glm, self.exact = solver, glm, exact
        self.estimator, self.target, self.outputs = solver.estimator, solver.target, 1
        self.weights, self.notes, self.terms_left_out = (
            solver.weights,
            solver.notes,
            solver.terms_left_out,
        )
        if exact:
            self.notes += (
                "The exact minimiser is measured, wherever the learner’s own solver stops.",
            )
        # Balanced weights change with every row, and so a neighbour differs in all of them.
        is_balanced = isinstance(getattr(glms.split(self.estimator)[1], "class_weight", None), str)
        self.batches = () if is_balanced else (Replacements, Removals)

    @property
    def cannot_follow(self) -> str:
        return self.solver.cannot_follow

    def as_it_runs(self) -> Learner:
        return self if self.exact is True else self.solver

    def stability(self, problem: Problem, seed: int) -> Stability | None:
        return self.solver.stability(problem, seed)

    def linearised(self, n: int) -> Linearised:
        return self.solver.linearised(n)

    def for_refits(self, seed: int, y: Array) -> Any:
        return (self.solver.tightened().tightened() if self.exact else self.solver).for_refits(
            seed, y
        )

    def neighbour_cost(self, n: int, d: int) -> float:
        if not self.batches:
            return math.inf
        return (
            1e-7 * (d + 10)
            if isinstance(self.glm.loss, Squared)
            else 2e-8 * d * d + 1e-5 + 2e-8 * min(n, 4e6 / n)
        )

    def minimum(self, X: Features, y: Array) -> Minimum:
        if self.target.classes and (y == y[0]).all():  # as scikit-learn refuses it
            raise NoMinimiserError(f"The sample holds only the class {y[0]}. Use a larger one.")
        weights = glms.weights_in(self.estimator, y, self.weights)
        return Minimum(
            self.glm, rows.dense(X), self.target.signed(y), weights, rows.column_names(X)
        )

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        try:
            found = self.minimum(X, y)
            return self._fits(found.coef[None], np.array([found.error]), found, X)
        except NoMinimiserError as error:
            if self.exact is True:
                raise
            with settings.global_seed(seed):
                coef = glms.coefficients(self.solver.weighted(self.weights).fit(X, y, seed).model)
            if not glms.is_direct(self.estimator, sparse.issparse(X)):
                why = str(error).partition(". ")[0]
                warnings.warn(
                    f"{why}. For such a sample the solver’s own fit counts.", stacklevel=2
                )
        return self._fits(coef[None], np.array([np.nan]), None, X)

    def _fits(self, coef: Array, errors: Array, found: Minimum | None, X: Features) -> LinearFits:
        def dress(coef: Array, intercept: Any, _: float) -> Any:
            labels = {"classes_": self.target.classes[0].copy()} if self.target.classes else {}
            return glms.as_fitted(self.estimator, X, np.append(coef, intercept), **labels)

        return LinearFits(
            coef[:, None, :-1],
            errors,
            self.target,
            coef[:, -1:],
            calibrated=self.glm.loss.calibrated,
            model=found,
            dress=dress,
            log_link=isinstance(self.glm.loss, Poisson),
            axes=None if found is None else found.axes,
        )

    def neighbours(
        self, fit: LinearFits, X: Features, y: Array, changes: Changes, goals: Array | None = None
    ) -> Batch | None:
        if (found := fit.model) is None:
            return None
        entering, shape = None, changes.at.shape
        if isinstance(changes, Replacements):
            X_new, y_new = changes.incoming()
            weights = (
                None if self.weights is None else self.weights[np.asarray(changes.picks).ravel()]
            )
            weights = glms.weights_in(self.estimator, y_new, weights)
            entering = Entering(
                rows.dense(X_new).reshape(*shape, -1),
                self.target.signed(y_new).reshape(shape),
                np.ones(shape) if weights is None else weights.reshape(shape),
            )
        coef, errors = found.neighbours(changes.at, entering, goals)
        fits = self._fits(coef, errors, found, X)
        if glms.split(self.estimator)[0] is not None:
            fits.dress = None  # each has a scaler of its own, so a norm's function needs a refit

        def sharper(which: Array, goals: Array) -> Any:
            return self.neighbours(fit, X, y, changes[which], goals)

        return Batch(fits, np.isfinite(fits.errors), tolerance=TOLERANCE, sharper=sharper)
