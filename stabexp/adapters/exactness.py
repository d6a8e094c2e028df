"""Whether a learner is measured at its exact solution, or as its own solver runs.

The setting `exact` decides:

- True measures the minimiser, and is an error where that is not known.
- False measures the solver.
- None measures the solver too. Only a direct solver gives way to the minimiser, which it equals.
- "converged" measures the minimiser on each sample that has one. A ranking takes it in place of
  None if `check_convergence` finds the learner's own fit near the minimiser.
"""

import math
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from stabexp._types import Array, Features, Sample
from stabexp.adapters import ols, recognition, seeding
from stabexp.adapters.fits import LinearFits
from stabexp.adapters.kernel_ridge import exact_kernel_ridge
from stabexp.adapters.learner import Learner
from stabexp.adapters.minimised import Exact, Minimised
from stabexp.adapters.pipelines import divide
from stabexp.adapters.preprocessed import Preprocessed, ends_in_recognised_model, last_step_of
from stabexp.adapters.traced_pipeline import TracedPipeline
from stabexp.data import rows
from stabexp.errors import InputError, Unsupported
from stabexp.learners.columns import Columns
from stabexp.learners.solvers.solution import FEW_FEATURES, NoMinimiserError, Shape
from stabexp.learners.solvers.solve import solvers_for
from stabexp.learners.solvers.unpenalised import solve_unpenalised
from stabexp.learners.solvers.whitened_solution import WhitenedSolution
from stabexp.theory.objective import Objective

# A fit counts as converged within this `_relative_distance` of the minimiser.
CONVERGED_WITHIN = 0.05
_DIRECT_SOLVER_WITHIN = 1e-6


class Convergence(NamedTuple):
    """Whether a learner's own fit lies near its minimiser, and what to tell the user of that."""

    is_converged: bool
    note: str = ""
    caution: str = ""


class NearestMinimiser(NamedTuple):
    solution: WhitenedSolution
    distance: float  # of the fit, as `WhitenedSolution.relative_distance` measures it
    undetermined: Array  # as in `ReducedSolution`


def with_exactness(learner: Learner, population: list[Sample], exact: Exact) -> Learner:
    """The adapter that measures what `exact` asks for."""
    if exact is False or (learner.is_exact and (learner.minimises or not exact)):
        return learner
    if needs_preprocessing(learner):
        return _pipeline_with_exactness(learner, population, exact)
    is_direct = _has_direct_solver(learner, population[0][0])
    if not exact and not (is_direct and _direct_solver_is_exact(learner)):
        return learner
    kernel_ridge = exact_kernel_ridge(learner, population, exact)
    if kernel_ridge is not None:
        return kernel_ridge
    objective = solvable_objective(learner, population)
    if isinstance(objective, Objective):
        return Minimised.in_place_of(learner, population, objective, exact)
    if exact is True and not is_direct:
        raise _refusal(learner, objective)
    return learner


def needs_preprocessing(learner: Learner) -> bool:
    """Whether a recognised model has steps before it that its solver cannot take into account."""
    if not ends_in_recognised_model(learner.estimator):
        return False
    stated = recognition.stated_objective(learner.estimator, learner.n_features, learner.outputs)
    if isinstance(stated, Unsupported):
        return True
    return not solvers_for(stated, is_weighted=learner.weights is not None)


def _pipeline_with_exactness(learner: Learner, population: list[Sample], exact: Exact) -> Learner:
    divided = divide(learner.estimator)
    assert divided
    if not exact and not recognition.has_direct_solver(divided.model, is_sparse=False):
        return learner  # which spares a fit of the steps
    last = last_step_of(learner, population)
    if isinstance(last, Unsupported):
        if exact is True:
            raise _refusal(learner, last)
        return learner
    model = with_exactness(last.learner, last.population, exact)
    if not isinstance(model, Minimised):
        return learner
    last_step = model.as_last_step(last.population)
    if TracedPipeline.suits_pipeline(learner, population, last_step):
        return TracedPipeline(learner, population, last_step)
    return Preprocessed(learner, population, last_step)


def _refusal(learner: Learner, why: Unsupported) -> InputError:
    return InputError(
        f"exact=True does not suit this {type(learner.estimator).__name__}: {why.reason}. "
        "Leave exact out to measure its solver as it runs."
    )


def check_convergence(learner: Learner, X: Features, y: Array, seed: int) -> Convergence:
    """Fit the learner once with its own solver, and compare that fit with the minimiser."""
    if learner.is_exact or isinstance(learner, Preprocessed):
        return Convergence(False)
    if needs_preprocessing(learner):
        last = last_step_of(learner, [(X, y)])
        if isinstance(last, Unsupported):
            return Convergence(False)
        return check_convergence(last.learner, *last.population[0], seed)
    is_direct = _has_direct_solver(learner, X)
    objective = solvable_objective(learner, [(X, y)])
    if isinstance(objective, Unsupported) or objective.features.kernel:
        return Convergence(False)
    if not (objective.loss.is_smooth or objective.loss.has_several_scores):
        return Convergence(False)

    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            with seeding.global_seed(seed):
                parameters = recognition.parameters_of(learner.fit(X, y, seed).model)
        except Exception:  # the run itself reports a fit that fails
            return Convergence(False)
    was_cut_short = any(issubclass(warning.category, ConvergenceWarning) for warning in caught)
    try:
        distance = _relative_distance(learner, objective, X, y, parameters)
    except NoMinimiserError as error:
        caution = f"{error} Until then, the numbers depend on where the solver stops."
        return Convergence(False, caution=caution)

    how_far = f"{100 * distance:.2g}% away from the exact minimiser, by the size of its effects"
    allowed = _DIRECT_SOLVER_WITHIN if is_direct else CONVERGED_WITHIN
    if was_cut_short or not distance <= allowed:
        caution = (
            f"The learner’s own fit has not converged: it is {how_far}. So its solver is measured "
            "as it runs, noise included. Scale the columns or raise max_iter, or pass "
            "exact=True (--exact) to measure the minimiser."
        )
        return Convergence(False, caution=caution)
    note = (
        f"The learner’s own fit converged: it is {how_far}. To measure the solver as it runs "
        "instead, pass exact=False (--no-exact)."
    )
    return Convergence(True, note=note)


def has_dense_hessian(objective: Objective, X: Features) -> bool:
    """Whether `minimiser_near` can take this objective on these rows."""
    if not WhitenedSolution.handles(objective, is_weighted=True):
        return False
    shape = Shape.of(X)
    if shape.is_better_sparse and objective.is_penalised:  # the fit itself never makes X dense
        return False
    return WhitenedSolution.values_held(objective, shape) < math.inf


def _relative_distance(
    learner: Learner, objective: Objective, X: Features, y: Array, parameters: Array
) -> float:
    """How far a fit lies from the minimiser, as a share of the size of the minimiser's effects."""
    n, d = X.shape
    if has_dense_hessian(objective, X) and (d <= max(n, FEW_FEATURES) or not objective.lam):
        return minimiser_near(learner, objective, X, y, parameters).distance

    # With no Hessian at hand, the two are compared by their predictions on the rows.
    exact = Minimised.in_place_of(learner, [(X, y)], objective, True).fit(X, y, 0)
    assert isinstance(exact, LinearFits)
    own_parameters = np.atleast_2d(parameters)[None]
    own = replace(exact, coef=own_parameters[..., :-1], intercept=own_parameters[..., -1])
    kind = "probabilities" if exact.calibrated else "scores"
    predictions = exact.outputs(X, kind)[0]
    distance = np.linalg.norm(own.outputs(X, kind)[0] - predictions)
    effects = np.linalg.norm(predictions - predictions.mean(axis=0))
    rounding = 1e-9 * np.linalg.norm(predictions)  # a Lasso may have no effects at all
    return float(distance / max(effects, rounding, 1e-300))


def minimiser_near(
    learner: Learner,
    objective: Objective,
    X: Features,
    y: Array,
    parameters: Array,
    *,
    allows_separation: bool = False,
) -> NearestMinimiser:
    """Compare a fit's `parameters` with the minimiser, as far as the rows determine that."""
    problem = recognition.training_problem(objective, learner.target, X, y, learner.weights)
    if objective.lam:
        solution = WhitenedSolution(problem)
        nothing = np.zeros((len(parameters), 0))
        return NearestMinimiser(solution, solution.relative_distance(parameters), nothing)
    reduced = solve_unpenalised(problem, allows_separation=allows_separation)
    if reduced.finite is None or reduced.columns is None:
        raise NoMinimiserError("There is no minimiser: the classes are separable. Add a penalty.")
    distance = reduced.finite.relative_distance(reduced.columns.on_used_columns(parameters))
    return NearestMinimiser(reduced.finite, distance, reduced.undetermined)


def solvable_objective(learner: Learner, population: list[Sample]) -> Objective | Unsupported:
    """The learner's objective, if our solvers can minimise it on rows like these."""
    objective = learner.objective
    if isinstance(objective, Unsupported):
        return objective
    is_weighted = learner.weights is not None
    if not solvers_for(objective, is_weighted=is_weighted):
        if objective.features.kernel:
            return Unsupported("there is no exact solver for a kernel")
        return Unsupported(
            f"there is no exact solver for the {objective.loss.name} loss with an intercept; set "
            "fit_intercept=False"
        )
    X = population[0][0]
    if not all(rows.is_finite(features) for features, _ in population):
        return Unsupported("X holds text, NaN or infinite values; use Table(X, y).encoded()")
    if not solvers_for(objective, is_weighted=is_weighted, shape=Shape.of(X, learner.outputs)):
        remedy = "" if objective.is_penalised else "; add a penalty"
        return Unsupported(
            f"X is too large for a dense Hessian ({X.shape[0]:,} × {X.shape[1]:,}){remedy}"
        )
    if sparse.issparse(X) and objective.features.centres:
        return Unsupported("the scaler cannot centre sparse rows; set with_mean=False")
    for _, y in population:
        unsuitable = objective.loss.check_targets(y)
        if unsuitable:
            return unsuitable
    if objective.is_penalised:
        return objective
    # Without a penalty, a constant column only repeats the intercept.
    drops_aliased = recognition.drops_aliased_columns(learner.estimator)
    columns = Columns(rows.join(population)[0], objective.has_offset, drops_aliased)
    return objective.without_columns(columns.unused)


def _has_direct_solver(learner: Learner, X: Features) -> bool:
    return recognition.has_direct_solver(learner.estimator, is_sparse=sparse.issparse(X))


def _direct_solver_is_exact(learner: Learner) -> bool:
    """Without a penalty, scikit-learn's direct solvers may drop small singular values."""
    if type(learner.estimator) is ols.LinearRegression:
        return True
    return isinstance(learner.objective, Objective) and learner.objective.lam > 0
