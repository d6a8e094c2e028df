"""Each certificate on its own, against the true error, on cases where it is nearly tight.

At convergence a true error is near 0, and any certificate would cover it. So these tests stop the
solvers early, or put them at a wrong point. The references are closed forms, exact fractions and
a plain Newton loop that shares no code with the solvers.
"""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

import stabexp
from stabexp.adapters import intake
from stabexp.adapters.fits import LinearFits
from stabexp.adapters.target import Target
from stabexp.learners.solvers import interior, newton, whitened
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.expansion import Remainder
from stabexp.learners.solvers.interior_solution import InteriorPointSolution
from stabexp.learners.solvers.newton_solution import DampedNewtonSolution
from stabexp.learners.solvers.ridge import CholeskyRidge, SvdRidge
from stabexp.learners.solvers.solution import Tolerance, TrainingProblem
from stabexp.learners.solvers.whitened import Design, WhitenedProblem, certified_distance
from stabexp.learners.solvers.whitened_neighbours import (
    EditedProblems,
    RemainderEstimate,
    WhitenedEdits,
)
from stabexp.learners.solvers.whitened_solution import WhitenedSolution
from stabexp.norms import linked
from stabexp.theory.losses import Absolute, Hinge, Huber, Logistic, Poisson, Squared
from stabexp.theory.objective import FeatureMap, Intercept, Objective
from stabexp.theory.penalties import Penalty

EXACTLY = Tolerance(1e-10)


def assert_tight(true, certified, within):
    """The certificates hold, and the tightest is at most `within` times its true error."""
    true, certified = np.broadcast_arrays(np.abs(true), certified)
    assert (true <= certified).all()
    assert (true / certified).max() >= 1 / within


def replacing(row, x, y):
    return RowEdits(np.array([[row]]), np.array([[x]], dtype=float), np.array([[y]], dtype=float))


def counts_at(h, y, n=1, penalty_curvature=0.0):
    """n equal counts and one coefficient. Without a penalty, the minimiser is log y."""
    ones = np.ones(n)
    design = Design(ones[None], y * ones, ones, Poisson(), np.array([penalty_curvature]))
    return WhitenedProblem(design, np.array([h]))


# Self-concordance. The Poisson loss has ℓ‴ = ℓ″, so it attains each of these bounds.


@pytest.mark.parametrize("count", [0.999, 0.9, 0.5, 0.01])
def test_the_distance_allows_for_curvature_that_falls_towards_the_minimiser(count):
    gradient = 1 - count  # at the score 0, where the Hessian is 1
    assert_tight(math.log(count), certified_distance(gradient, 1.0, 1.0), within=1 / count)


def test_nothing_is_certified_where_there_is_no_minimiser_or_no_convexity():
    assert certified_distance(1.0, 1.0, 1.0) == math.inf  # a count of 0
    assert certified_distance(1.5, 1.0, 1.0) == math.inf
    assert certified_distance(1e-9, -1.0, 0.0) == math.inf
    assert counts_at(-40.0, 0.0).error == math.inf  # though the gradient is 4e-18


@pytest.mark.parametrize("offset", [5e-4, 5e-7])
def test_the_error_of_a_point_near_the_minimiser(offset):
    point = counts_at(offset, 1.0)
    assert_tight(offset * math.exp(offset / 2), point.error, within=1.001)


def test_a_reused_hessian_is_rebuilt_before_it_certifies():
    X, y = stabexp.SyntheticClassification(40, noise=0.2).sample(500, 0)
    solution = WhitenedSolution(TrainingProblem(Objective(Logistic(), Penalty(0.01)), X, y))
    p = expit(X @ solution.coef)
    hessian = (X.T * p * (1 - p)) @ X + 2 * 0.01 * 500 * np.eye(40)
    axes = solution.error_axes[:-1]
    np.testing.assert_allclose(axes.T @ hessian @ axes, np.eye(40), atol=1e-12)


def test_the_whitening_of_an_ill_conditioned_design_is_as_good_as_it_says():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 1)) + 1e-6 * rng.normal(size=(30, 3))
    design = Design(X.T, X[:, 0], np.ones(30), Squared(), np.zeros(3))
    whitening = WhitenedProblem(design, np.zeros(3)).whitening
    examples = np.vectorize(Fraction)(X) @ np.vectorize(Fraction)(whitening.axes)
    miss = np.linalg.norm((2 * examples.T @ examples).astype(float) - np.eye(3), 2)
    assert_tight(miss, whitening.rounding, within=1000)
    assert miss < 1e-8  # one pass alone leaves 1e-4


def test_a_hessian_that_rounding_makes_singular_is_refused():
    design = Design(np.array([[1.0, 0], [1, 5e-8]]), np.ones(2), np.ones(2), Squared(), np.zeros(2))
    with pytest.raises(whitened.SingularError):
        WhitenedProblem(design, np.zeros(2))


def test_a_penalised_intercept_behind_a_scaler_counts_in_the_gradient():
    """(h − 1)² + 50·h² is least at 1/51, and its Hessian is 102."""
    design = Design(np.ones((1, 1)), np.ones(1), np.ones(1), Squared(), np.zeros(1), 0.01)
    point = WhitenedProblem(design, np.array([0.5]))
    assert point.gradient_norm == pytest.approx((0.5 - 1 / 51) * math.sqrt(102))


@pytest.mark.parametrize("length", [0.05, 0.5, 3.0])
@pytest.mark.parametrize("degree", [2, 3, 4])
def test_the_bound_on_the_later_terms_of_the_remainder(degree, length):
    n = 4
    shift = length / math.sqrt(n)
    kept = sum(shift**k / math.factorial(k) for k in range(degree + 1))
    later_terms = math.sqrt(n) * (math.exp(shift) - kept)
    bound = Remainder(counts_at(0.0, 1.0, n)).bound_beyond(degree, np.array(length))
    assert_tight(later_terms, bound, within=math.exp(shift))


@pytest.mark.parametrize("length", [0.05, 0.5, 3.0])
def test_the_bounds_on_how_fast_the_remainder_changes(length):
    remainder = Remainder(counts_at(0.0, 1.0, n=4))
    shift = length / 2
    slope = math.expm1(shift)
    assert_tight(slope, remainder.lipschitz(np.array(length)), within=math.exp(shift))
    beyond = remainder.lipschitz_beyond_quadratic(np.array(length))
    assert_tight(slope - shift, beyond, within=math.exp(shift))


@pytest.mark.parametrize("goal", [None, 1e-2, 1e-4, 1e-5, 1e-6, 1e-7, 1e-12])
@pytest.mark.parametrize("length", [1e-7, 0.1])
def test_an_estimate_of_the_remainder_is_within_its_error_also_after_a_step(length, goal):
    estimate = RemainderEstimate(Remainder(counts_at(0.0, 1.0, n=4)), (1, 1), total_edits=1)
    for move in (length, 1.02 * length):
        goals = None if goal is None else np.array([goal])
        value, error = estimate.at(np.array([[move]]), np.array([move]), goals)
        true = 2 * sum((move / 2) ** k / math.factorial(k) for k in range(2, 30))
        # The exact remainder is a difference of gradients, whose rounding is counted elsewhere.
        rounding = 0.0 if error[0] else 1e-15
        assert abs(value[0, 0] - true) <= error[0] + rounding


def test_an_edit_is_certified_with_the_curvature_left_after_its_move():
    """Of the counts 1, 1, 1 and 5, the 5 leaves. The minimiser moves from log 2 to 0."""
    design = Design(np.ones((1, 4)), np.array([1.0, 1, 1, 5]), np.ones(4), Poisson(), np.zeros(1))
    point = WhitenedProblem(design, np.array([math.log(2)]))
    edit = WhitenedEdits(
        point.examples[None, :, 3:], point.scores[None, 3:], np.array([[5.0]]), -np.ones((1, 1))
    )
    h = 0.01
    move = np.array([[(h - math.log(2)) * math.sqrt(8)]])
    gradient = np.array([[3 * math.expm1(h) / math.sqrt(8)]])
    error = EditedProblems(point, edit).error(gradient, np.zeros(1), move, -move[0])
    assert_tight(h * math.sqrt(8), error, within=1.02)


def test_a_new_row_far_outside_the_sample_limits_how_far_a_step_is_trusted():
    point = counts_at(0.0, 1.0, n=4)
    far_row = 100 * point.examples[None, :, :1]
    edit = WhitenedEdits(far_row, np.zeros((1, 1)), np.ones((1, 1)), np.ones((1, 1)))
    assert EditedProblems(point, edit).score_shift == pytest.approx(50)


def test_the_convexity_after_many_rows_leave_is_the_smallest_eigenvalue():
    X = np.repeat(np.eye(2), 10, axis=0)
    point = WhitenedProblem(
        Design(X.T, np.ones(20), np.ones(20), Squared(), np.zeros(2)), np.ones(2)
    )
    rows = point.examples.T[:9, :, None]
    edit = WhitenedEdits(rows, np.ones((9, 1)), np.ones((9, 1)), -np.ones((9, 1)))
    assert EditedProblems(point, edit).convexity[0] == pytest.approx(0.1)


def test_a_step_that_goes_astray_is_not_certified_by_the_point_before_it(monkeypatch):
    X, y = np.ones((6, 1)), np.array([1.0, 2, 3, 4, 5, 9])
    solution = WhitenedSolution(TrainingProblem(OBJECTIVES["counts, mean"], X, y))
    newton_step = EditedProblems.newton_step

    def astray(self, gradient, moves):
        return newton_step(self, gradient, moves) + (0 if moves is None else 0.2)

    monkeypatch.setattr(EditedProblems, "newton_step", astray)
    edits = RowEdits.removing(np.array([[2]]), 1)
    coef, _, errors, axes, *_ = solution.neighbours(edits, Tolerance(0.0, goals=np.ones(1)))
    exact = plain_newton(OBJECTIVES["counts, mean"], np.delete(X, 2, 0), np.delete(y, 2))
    assert_tight((coef[0, 0] - exact[0]) / axes[0, 0], errors, within=1.5)


def test_an_edit_that_changes_the_scalers_rule_or_takes_all_weight_is_left_to_a_refit():
    X, y = np.column_stack([np.arange(5.0), np.ones(5)]), np.array([0.0, 1, 3, 2, 5])
    scaled = Objective(Squared(), Penalty(1.0), Intercept.FREE, SCALER, sums_losses=True)
    solution = WhitenedSolution(TrainingProblem(scaled, X, y))
    assert solution.neighbours(replacing(0, [1, 1], 2), EXACTLY).errors[0] < 1e-9
    assert solution.neighbours(replacing(0, [1, 1.01], 2), EXACTLY).errors[0] == math.inf

    weights = np.array([1, 1e-8, 0, 0, 0])
    mean = WhitenedSolution(TrainingProblem(Objective(Squared(), Penalty(1e3)), X, y, weights))
    assert mean._whiten_edits(RowEdits.removing(np.array([[0], [1]]), 2))[1].tolist() == [
        False,
        True,
    ]


def plain_newton(objective, X, y):
    """The coefficients and the intercept, in the units of X, with the scaler really fitted."""
    features = objective.features
    centre = X.mean(axis=0) if features.centres else np.zeros(X.shape[1])
    scale = X.std(axis=0) if features.scales else np.ones(X.shape[1])
    constant = 0.0 if objective.intercept is Intercept.NONE else 1.0
    Z = np.column_stack([(X - centre) / scale, np.full(len(y), constant)])
    penalty = np.full(Z.shape[1], 2 * objective.lam * (1 if objective.sums_losses else len(y)))
    penalty[-1] = 0 if objective.intercept is Intercept.FREE else penalty[-1]
    h = np.zeros(Z.shape[1])
    for _ in range(200):
        u = Z @ h
        slopes, curvatures = {
            "squared": lambda u: (2 * (u - y), np.full(len(y), 2.0)),
            "logistic": lambda u: (-y * expit(-y * u), expit(u) * expit(-u)),
            "poisson": lambda u: (np.exp(u) - y, np.exp(u)),
        }[objective.loss.name](u)
        step = np.linalg.solve((Z.T * curvatures) @ Z + np.diag(penalty), slopes @ Z + penalty * h)
        h = h - step / max(1, np.abs(Z @ step).max())
    coef = h[:-1] / scale
    return np.append(coef, h[-1] * constant - coef @ centre)


SCALER = FeatureMap(centres=True, scales=True)
OBJECTIVES = {
    "counts": Objective(Poisson(), Penalty(0.0), Intercept.FREE),
    "counts, mean": Objective(Poisson(), Penalty(3.0)),
    "classes": Objective(Logistic(), Penalty(0.05), Intercept.FREE, sums_losses=True),
    "classes, scaled": Objective(Logistic(), Penalty(20.0), Intercept.FREE, SCALER, True),
    "classes, centred": Objective(Logistic(), Penalty(1.0), Intercept.PENALISED, SCALER, True),
    "counts, centred": Objective(Poisson(), Penalty(0.5), Intercept.NONE, SCALER),
}


@pytest.mark.sweep
@pytest.mark.parametrize("k", [1, 10])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_neighbours_that_stop_early_are_within_their_errors(name, k):
    objective, rng = OBJECTIVES[name], np.random.default_rng(0)
    n = 40 * (1 if k == 1 else 3)
    X = rng.standard_t(4, (n, 1)) + 1
    y = rng.poisson(np.exp(0.3 * X[:, 0])).astype(float)
    if objective.loss.margin:
        y = np.where(rng.random(n) < expit(X[:, 0] - 1), 1.0, -1.0)
    solution = WhitenedSolution(TrainingProblem(objective, X, y))
    removed = np.arange(n).reshape(-1, k)
    exact = [plain_newton(objective, np.delete(X, j, 0), np.delete(y, j)) for j in removed]
    ratios = []
    for relative in (0.5, 0.05, 1e-3, 1e-4, 1e-5):
        coef, intercepts, errors, axes, *_ = solution.neighbours(
            RowEdits.removing(removed, 1), Tolerance(relative)
        )
        misses = np.column_stack([coef, intercepts]) - exact
        true = np.linalg.norm(np.linalg.lstsq(axes, misses.T, rcond=None)[0], axis=0)
        assert np.isfinite(errors).mean() > 0.9
        ratios.append(true / errors)
    assert 0.05 < np.max(ratios) <= 1


def test_a_euclidean_error_counts_the_longest_axis():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2)) * [1e-2, 1]
    y = rng.poisson(np.exp(X[:, 1] / 2)).astype(float)
    objective = Objective(Poisson(), Penalty(1e-6))
    solution = WhitenedSolution(TrainingProblem(objective, X, y))
    edits = RowEdits.removing(np.arange(40)[:, None], 2)
    coef, _, errors, axes, *_ = solution.neighbours(edits, Tolerance(0.1, is_euclidean=True))
    exact = [plain_newton(objective, np.delete(X, j, 0), np.delete(y, j))[:-1] for j in range(40)]
    assert axes is None
    assert_tight(np.linalg.norm(coef - exact, axis=1), errors, within=20)
    assert (errors <= 0.11 * np.linalg.norm(coef - solution.coef, axis=1)).all()
    longest = np.linalg.norm(solution.error_axes, 2)
    assert solution.euclidean_error == pytest.approx(solution.error * longest, 1e-9, abs=0)


def test_a_removal_that_weakens_the_penalty_lowers_the_convexity():
    """The penalty is nearly all of the Hessian here, and the edit takes 0.9 of it away."""
    point = counts_at(0.0, 1.0, n=2, penalty_curvature=1000.0)
    edit = WhitenedEdits(
        point.examples[None, :, :1],
        np.zeros((1, 1)),
        np.ones((1, 1)),
        -np.ones((1, 1)),
        penalty_change=np.array([[-900.0]]),
    )
    assert EditedProblems(point, edit).convexity[0] == pytest.approx(101 / 1002)


def test_a_solver_that_is_cut_short_certifies_nothing(monkeypatch):
    monkeypatch.setattr(whitened, "_MAX_STEPS", 1)
    X, y = stabexp.SyntheticClassification(3, noise=0.1).sample(50, 0)
    with pytest.raises(stabexp.InputError, match="No minimiser could be certified"):
        WhitenedSolution(TrainingProblem(Objective(Logistic(), Penalty(0.01)), X, y))


# Strong convexity of the penalty. It is all the curvature there is where the loss is linear.


@pytest.mark.parametrize("h", [0.2, 0.45, 0.55, 3.0])
@pytest.mark.parametrize("p", [2.0, 1.5, 1.1])
def test_the_gradient_bounds_the_error_under_a_linear_loss(p, h):
    penalty = Penalty(0.3, p)
    slope = 0.3 * p * 0.5 ** (p - 1)  # of the loss slope·(3 − h), which puts the minimiser at 0.5
    gradient = abs(0.3 * p * h ** (p - 1) - slope)
    point = np.array([h])
    bound = penalty.error_bound(point, slope * (3 - h) + penalty.value(point), gradient, 0.0)
    is_near = p == 2 or abs(h - 0.5) < 0.1
    assert_tight(h - 0.5, bound * (1 + 1e-12), within=2 if is_near else 50)


def test_the_duality_gap_bounds_the_error_where_the_gradient_is_0():
    """max(1 − h, 0) + lam·h² is least at the kink. A θ of 2·lam·h balances the penalty at any h."""
    lam, h = 0.25, 1.9
    theta = np.array(2 * lam * h)
    gap = interior.duality_gaps(np.array(1 - h), np.array(0.0), theta, 1 - theta)
    assert gap == pytest.approx(max(1 - h, 0) - theta * (1 - h))
    assert_tight(h - 1, Penalty(lam).error_bound(np.array([h]), lam * h * h, 0.0, gap), within=1.5)


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_newton_that_is_cut_short(steps, monkeypatch):
    monkeypatch.setattr(newton, "_MAX_STEPS", steps)
    X, y = np.ones((3, 1)), np.ones(3)
    iterate = newton.minimise(X, y, Logistic(), Penalty(0.5))
    exact = brentq(lambda h: h - expit(-h), 0, 1, xtol=1e-16)
    assert_tight(iterate.h[0] - exact, iterate.error, within=1.3)


@pytest.mark.parametrize("relative", [0.5, 1e-2, 1e-4])
def test_batched_steps_that_stop_early(relative):
    X, y = np.linspace(0.5, 1, 6)[:, None], np.array([1.0, 1, 1, 1, -1, 1])
    objective = Objective(Logistic(), Penalty(0.5))
    solution = DampedNewtonSolution(TrainingProblem(objective, X, y))
    coef, _, errors, *_ = solution.neighbours(replacing(0, [2.0], -1.0), Tolerance(relative))
    X[0], y[0] = 2.0, -1.0
    assert_tight(coef[0, 0] - plain_newton(objective, X, y)[0], errors, within=1.5)


@pytest.mark.parametrize("loss", [Hinge(), Absolute()], ids=lambda loss: loss.name)
@pytest.mark.parametrize("steps", [1, 2, 3, 4])
def test_the_interior_point_method_that_is_cut_short(loss, steps, monkeypatch):
    monkeypatch.setattr(interior, "_MAX_STEPS", steps)
    zero = np.zeros((1, 1))
    iterate = interior.minimise_batch(
        np.ones((1, 2, 1)), np.ones((1, 2)), loss, Penalty(1.0), n=2, pull=zero, h=zero, v=zero
    )
    assert_tight(iterate.h[0, 0] - 0.5, iterate.error, within=100)


def test_the_interior_point_method_counts_a_gradient_that_is_not_yet_0(monkeypatch):
    """At h = 0 the duality gap of θ = 1 is 0, and only the gradient shows the error."""
    monkeypatch.setattr(interior, "_MAX_STEPS", 1)
    zero = np.zeros((1, 1))
    start = {"h": zero, "v": zero, "central": interior.CentralPoint(np.ones((1, 2)), 1e-9)}
    iterate = interior.minimise_batch(
        np.ones((1, 2, 1)), np.ones((1, 2)), Hinge(), Penalty(1.0), n=2, pull=zero, **start
    )
    assert_tight(0.5 - 1e-12, iterate.error, within=1.001)


def test_an_active_set_that_misses_a_row_is_found_out_on_the_whole_sample():
    """With no row free, row 0 keeps its pull although the new fit takes it past its kink."""
    X, y = np.array([[1.5], [0.5], [0.0]]), np.ones(3)
    solution = InteriorPointSolution(TrainingProblem(Objective(Hinge(), Penalty(0.55)), X, y))
    edit = replacing(2, [1.0], 1.0)
    coef, errors = solution._solve_with_free_rows(edit, np.arange(0))
    assert coef[0, 0] == pytest.approx(3 / 3.3)
    assert_tight(coef[0, 0] - 2 / 3, errors, within=2)
    coef, _, errors, *_ = solution.neighbours(edit, EXACTLY)
    assert abs(coef[0, 0] - 2 / 3) <= errors[0] < 1e-5


def test_an_active_set_answer_that_is_not_stationary_is_found_out():
    X, y = np.full((2, 1), 0.5), np.ones(2)
    solution = InteriorPointSolution(TrainingProblem(Objective(Hinge(), Penalty(1.0)), X, y))
    h, theta = np.array([[0.4]]), np.ones((1, 2))
    error = solution._certify(replacing(0, [0.5], 1.0), h, 2 * h, theta, theta[:, :1])
    assert_tight(0.4 - 0.25, error + 1e-15, within=1.001)


# Ridge regression in closed form.


def spoilt(solver, coef_error=0.0, inverse_error=0.0):
    class Spoilt(solver):
        def _factorise(self):
            super()._factorise()
            self.coef = self.coef + coef_error
            if inverse_error:
                self.inverse = self.inverse * (1 + inverse_error)

    return Spoilt


def ridge_problem(X, y, lam):
    return TrainingProblem(Objective(Squared(), Penalty(lam), sums_losses=True), X, y)


def exact_ridge(x, y, lam):
    x, y = ([Fraction(value) for value in np.ravel(values)] for values in (x, y))
    return sum(a * b for a, b in zip(x, y, strict=True)) / (sum(a * a for a in x) + Fraction(lam))


@pytest.mark.parametrize("solver", [CholeskyRidge, SvdRidge])
def test_a_ridge_fit_that_errs_in_its_weakest_direction(solver):
    X, y = np.array([[3.0, 0], [0, 0.5], [1, 0]]), np.array([1.0, 2, 3])
    solution = spoilt(solver, coef_error=np.array([0, 1e-6]))(ridge_problem(X, y, 0.01))
    assert_tight(1e-6, solution.error, within=1.01)


def test_a_wide_ridge_fit_that_errs_outside_the_span_of_its_rows():
    problem = ridge_problem(np.array([[3.0, 0]]), np.ones(1), 0.01)
    solution = spoilt(SvdRidge, coef_error=np.array([0, 1e-6]))(problem)
    assert_tight(1e-6, solution.error, within=1.01)


@pytest.mark.parametrize("solver", [CholeskyRidge, SvdRidge])
@pytest.mark.parametrize("removed", [[0], [0, 1]])
def test_removing_leverage_magnifies_the_error_of_a_ridge_fit(solver, removed):
    X, y = np.array([[5.0], [2], [1], [1]]), np.array([1.0, 2, 3, 4])
    solution = spoilt(solver, coef_error=1e-6)(ridge_problem(X, y, 0.01))
    coef, _, errors, *_ = solution.neighbours(RowEdits.removing(np.array([removed]), 1), EXACTLY)
    exact = exact_ridge(np.delete(X, removed), np.delete(y, removed), 0.01)
    assert abs(coef[0, 0] - exact) > 4e-6
    assert_tight(float(coef[0, 0] - exact), errors, within=1.01)


@pytest.mark.parametrize("removed", [[0], [0, 1]])
@pytest.mark.parametrize("inverse_error", [1e-12, 1e-6])
def test_a_ridge_update_from_a_wrong_inverse(removed, inverse_error):
    X, y = np.array([[2.0], [1], [1], [1]]), np.array([1.0, 2, 3, 4])
    solution = spoilt(CholeskyRidge, inverse_error=inverse_error)(ridge_problem(X, y, 0.01))
    solution.coef = np.array([float(exact_ridge(X, y, 0.01))])
    solution.residuals = y - X @ solution.coef
    solution.gradient_norm = 1e-14
    coef, _, errors, *_ = solution.neighbours(RowEdits.removing(np.array([removed]), 1), EXACTLY)
    if inverse_error > 1e-10:
        assert errors[0] == math.inf
    else:
        exact = exact_ridge(np.delete(X, removed), np.delete(y, removed), 0.01)
        assert_tight(float(coef[0, 0] - exact), errors, within=3)


# Rounding. A computed gradient is often exactly 0 at a point that is not the minimiser.


@pytest.mark.parametrize(
    ("solver", "loss"),
    [
        (CholeskyRidge, Squared()),
        (SvdRidge, Squared()),
        (WhitenedSolution, Squared()),
        (DampedNewtonSolution, Huber(tau=1e9)),
    ],
)
def test_the_error_at_convergence_allows_for_rounding(solver, loss):
    rng = np.random.default_rng(0)
    true, certified = [], []
    for _ in range(60):
        X, y = rng.uniform(0.01, 0.02, (2, 1)), rng.uniform(1, 2, 2)
        objective = Objective(loss, Penalty(0.5), sums_losses=True)
        solution = solver(TrainingProblem(objective, X, y))
        lam = 0.5 if loss.name == "squared" else 1.0  # Huber's loss is half the square
        true.append(float(Fraction(solution.coef[0]) - exact_ridge(X, y, lam)))
        certified.append(solution.euclidean_error)
        edit = replacing(0, X[0], y[0] + 1e-9)
        coef, _, errors, *_ = solution.neighbours(edit, Tolerance(1e-6, is_euclidean=True))
        true.append(float(Fraction(coef[0, 0]) - exact_ridge(X, [edit.y[0, 0], y[1]], lam)))
        certified.append(errors[0])
    assert_tight(true, certified, within=1000)


def test_the_interior_point_method_allows_for_rounding():
    rng = np.random.default_rng(0)
    for x in rng.uniform(0.1, 0.9, 20):
        X, y = np.full((7, 1), x), np.ones(7)
        solution = InteriorPointSolution(TrainingProblem(Objective(Hinge(), Penalty(3.0)), X, y))
        assert abs(Fraction(solution.coef[0]) - Fraction(x) / 6) <= solution.error < 1e-6


def test_a_residual_at_the_kink_is_known_only_up_to_rounding(monkeypatch):
    """3·fl(1/3) rounds to 1, so the computed gap and gradient are both 0."""
    monkeypatch.setattr(interior, "_MAX_STEPS", 1)
    h = np.full((1, 1), 1 / 3)
    lam = 2.0**-30
    start = {"h": h, "v": 2 * lam * h, "central": interior.CentralPoint(2 * lam * h / 3, 1e-9)}
    iterate = interior.minimise_batch(
        np.full((1, 1, 1), 3.0), np.ones((1, 1)), Hinge(), Penalty(lam), n=1, pull=0 * h, **start
    )
    true_gap = float(1 - 3 * Fraction(1 / 3))
    assert iterate.error[0] >= math.sqrt(true_gap / (4 * lam))


def test_many_equal_rows_widen_the_allowance_for_rounding(monkeypatch):
    X, y = np.full((10_000, 1), 0.1), np.ones(10_000)
    exact = interior.Iterate(
        np.full((1, 1), 0.05), np.full((1, 1), 0.1), np.ones((1, 10_000)), np.zeros(1)
    )
    monkeypatch.setattr(interior, "minimise_batch", lambda *_, **__: exact)
    running_sum = np.cumsum(X[:, 0])[-1] / 10_000
    error = interior.minimise(X, y, Hinge(), Penalty(1.0)).error
    assert 0.01 * abs(running_sum - 0.1) / 2 < error < 1e-14


def test_ill_conditioned_normal_equations_are_left_to_another_solver():
    X = np.array([[1.0, 1], [1, 1.001]])
    with pytest.raises(stabexp.InputError, match="ill-conditioned"):
        CholeskyRidge.solve(ridge_problem(X, np.ones(2), 1e-9))


# The distance between predictions, and the error of scikit-learn's own solvers.


def count_models(coef, errors):
    coef = np.reshape(coef, (-1, 1, 1))
    return LinearFits(coef, np.broadcast_to(errors, len(coef)), Target(), log_link=True)


def test_the_expansion_of_a_distance_between_expected_counts(monkeypatch):
    monkeypatch.setattr(linked, "_RELATIVE_ERROR", math.inf)
    points = np.array([[-1.0], [1.0]])
    moves = np.linspace(0.01, 0.3, 60)
    expansion = linked.Linked(count_models(0.0, 0.0), points)
    distances, errors = expansion.distances(count_models(moves, 0.0))
    exact = np.sqrt((np.expm1(moves) ** 2 + np.expm1(-moves) ** 2) / 2)
    assert_tight(distances - exact, errors, within=5)


def test_a_rough_expansion_gives_way_to_the_points_themselves():
    points = np.array([[-1.0], [1.0]])
    moves = np.linspace(0.01, 0.3, 60)
    expansion = linked.Linked(count_models(0.0, 0.0), points)
    exact = np.sqrt((np.expm1(moves) ** 2 + np.expm1(-moves) ** 2) / 2)
    np.testing.assert_allclose(expansion.distances(count_models(moves, 0.0))[0], exact, rtol=3e-5)


def test_an_error_counts_for_more_at_a_neighbour_with_larger_counts():
    points = np.ones((2, 1))
    expansion = linked.Linked(count_models(0.0, 0.0), points)
    _, errors = expansion.distances(count_models(2.0, 1e-6))
    assert_tight(math.exp(2 + 1e-6) - math.exp(2), errors, within=1.5)


@pytest.mark.parametrize(
    ("learner", "attribute"),
    [
        (Ridge(1e3, fit_intercept=False, solver="lsqr"), "coef_"),
        (LogisticRegression(C=1e-4, solver="liblinear", tol=1e-12), "coef_"),
        (LogisticRegression(C=1e-4, solver="liblinear", tol=1e-12), "intercept_"),
        (LinearSVC(loss="hinge", tol=1e-12, max_iter=10**6), "intercept_"),
    ],
)
def test_the_error_of_an_outside_solver_that_stopped_short(learner, attribute, monkeypatch):
    X, y = stabexp.SyntheticClassification(1, noise=0.2).sample(40, 0)
    adapter = intake.adapt(intake.Estimators(learner), [(X, y)])
    assert adapter.fit(X, y, 0).errors[0] < 1e-4
    fit = type(learner).fit

    def stop_short(self, X, y):
        vars(self)[attribute] = getattr(fit(self, X, y), attribute) + 0.01
        return self

    monkeypatch.setattr(type(learner), "fit", stop_short)
    assert_tight(0.01 - 1e-9, adapter.fit(X, y, 0).errors[0], within=1.1)
