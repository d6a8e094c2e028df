"""The expansions that spare a neighbour its pass over the data: their bounds, and their reach."""

import math

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import stabexp
from stabexp.adapters.fits import LinearFits
from stabexp.adapters.target import Target
from stabexp.learners.arrays import column_lengths, tall_qr, triangular_factor
from stabexp.learners.solvers.expansion import CubicTensor, QuadraticTerm, Remainder
from stabexp.learners.solvers.whitened import Design, WhitenedProblem
from stabexp.norms import linked
from stabexp.theory.losses import Logistic, Poisson


def remainder_at(X, h, loss):
    ones = np.ones(len(X))
    return Remainder(WhitenedProblem(Design(X.T.copy(), ones, ones, loss, np.zeros(len(h))), h))


def awkward_sample(n):
    """A skewed column, a heavy-tailed one, gross outliers and a category of 1% of the rows."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 5))
    y = rng.random(n) < expit(X.sum(axis=1) / 2)
    X[:, 0] = np.exp(1.5 * X[:, 0])
    X[:, 1] = rng.standard_t(2, n)
    X[:3, 2] *= 100
    X[:, 4] = np.arange(n) % 100 == 7
    return X, y


def logistic_terms_after(degree, point, moves):
    """The logistic remainder less its terms up to the degree 2 or 3, from the sigmoid itself."""
    p = expit(point.scores)[:, None]
    s = point.examples.T @ moves
    series = s + (1 - 2 * p) * s**2 / 2
    if degree == 3:
        series += (1 - 6 * p * (1 - p)) * s**3 / 6
    return point.examples @ (expit(point.scores[:, None] + s) - p - p * (1 - p) * series)


@pytest.mark.parametrize("shift", [0.02, 0.3, 3.0])
@pytest.mark.parametrize("degree", [2, 3])
@pytest.mark.parametrize(("category", "size"), [(0, 4), (1, 400)])
def test_the_directed_bound_is_nearly_attained_by_counts(category, size, degree, shift):
    X = np.repeat(np.eye(2), [4, 400], axis=0)
    remainder = remainder_at(X, np.zeros(2), Poisson())
    length = np.array([2 * shift])  # so that the rare category's scores could shift by `shift`
    s = length[0] / math.sqrt(size)
    true = math.sqrt(size) * sum(s**k / math.factorial(k) for k in range(degree + 1, 40))
    bound = remainder.sharper_bound(degree, np.eye(2)[:, [category]] * length, length)[0]
    assert true <= bound <= 1.01 * math.exp(shift) * (1 + shift) * true


@pytest.mark.parametrize("score", [0.0, math.log(2 + math.sqrt(3)), -6.0])
@pytest.mark.parametrize("degree", [2, 3])
def test_the_directed_bound_holds_for_the_logistic_loss_also_where_a_term_vanishes(degree, score):
    """At the second score ℓ⁗ is 0, so only the terms after the cubic one are left."""
    remainder = remainder_at(np.ones((50, 1)), np.array([score]), Logistic())
    moves = np.array([[-3, -0.3, -0.02, 0.02, 0.3, 3]]) / remainder.point.score_shift
    true = column_lengths(logistic_terms_after(degree, remainder.point, moves))
    assert (true <= remainder.sharper_bound(degree, moves, np.abs(moves[0]))).all()


@pytest.mark.parametrize("d", [1, 4, 5, 12])
def test_the_cubic_tensor_equals_the_plain_sum(d):
    rng = np.random.default_rng(d)
    examples = rng.uniform(-0.5, 1, (d, 1200)).astype(np.float32)
    weights = rng.normal(0.3, 1, 1200).astype(np.float32)
    moves = rng.normal(size=(d, 7))
    plain = examples.astype(float) @ (weights[:, None] * (examples.T @ moves) ** 3)
    assert CubicTensor(examples, weights)(moves) == pytest.approx(
        plain, abs=1e-5 * abs(plain).max()
    )


def test_the_cubic_tensor_and_the_directed_bound_cover_the_remainder_of_awkward_rows():
    X, _ = awkward_sample(3000)
    remainder = remainder_at(X, np.array([0.05, 0.1, 0.01, -0.5, 1.0]), Logistic())
    point = remainder.point
    moves = 0.3 * point.examples[:, :400]
    length = column_lengths(moves)
    assert CubicTensor.pays(5, 400, 3000)
    cubic = remainder.higher_terms(moves, 3, total_moves=400)
    true_cubic = logistic_terms_after(2, point, moves) - logistic_terms_after(3, point, moves)
    assert (column_lengths(cubic - true_cubic) <= 1e-4 * column_lengths(true_cubic)).all()
    error = column_lengths(logistic_terms_after(2, point, moves) - cubic)
    assert (error <= remainder.sharper_bound(3, moves, length) + 1e-13).all()


def models(slopes, intercepts, *, log_link=False, errors=0.0):
    slopes, intercepts = np.broadcast_arrays(slopes, intercepts)
    coef = np.reshape(slopes, (-1, 1, 1))
    return LinearFits(
        coef,
        np.full(len(coef), errors),
        Target(),
        intercept=np.reshape(intercepts, (-1, 1)),
        log_link=log_link,
    )


@pytest.mark.parametrize(
    ("log_link", "score", "within"),
    [
        (True, 0.0, 1.15),
        (False, 0.0, 1.25),
        (False, -8.0, 1.15),
        (False, 2 * math.atanh(math.sqrt(2) / 3), math.inf),  # the quartic term vanishes here
    ],
)
def test_the_series_of_a_distance_is_nearly_as_wrong_as_its_bound(
    log_link, score, within, monkeypatch
):
    monkeypatch.setattr(linked, "_RELATIVE_ERROR", math.inf)
    points = np.zeros((2, 1))  # all alike, so that the Cauchy–Schwarz inequality loses nothing
    moves = np.outer([-1, 1], np.geomspace(0.03, 0.9, 30)).ravel()
    expansion = linked.Linked(models(0.0, score, log_link=log_link), points)
    distances, errors = expansion.distances(models(0.0, score + moves, log_link=log_link))
    link = np.exp if log_link else expit
    exact = np.abs(link(score + moves) - link(score))
    shares = np.abs(distances - exact) / errors
    assert 1 / within <= shares.max() <= 1


def test_the_series_allows_for_a_point_whose_certain_prediction_is_overturned(monkeypatch):
    monkeypatch.setattr(linked, "_RELATIVE_ERROR", math.inf)
    points = np.append(np.linspace(-0.01, 0.01, 99), 12.0)[:, None]
    slopes = np.linspace(0.99, -0.5, 60)
    distances, errors = linked.Linked(models(1.0, 0.0), points).distances(models(slopes, 0.0))
    exact = np.sqrt(np.mean((expit(points * slopes) - expit(points)) ** 2, axis=0))
    assert (np.abs(distances - exact) <= errors).all()


@pytest.mark.parametrize(("log_link", "link"), [(False, expit), (True, np.exp)])
def test_a_euclidean_error_counts_as_much_as_it_can_move_a_prediction(log_link, link):
    points = np.full((3, 1), 2.0)
    expansion = linked.Linked(models(0.0, 0.0, log_link=log_link), points)
    _, errors = expansion.distances(models(0.0, 0.0, log_link=log_link, errors=1e-6))
    worst = link(1e-6 * math.sqrt(5)) - link(0.0)
    assert (1 - 1e-8) * worst <= errors[0] <= 1.02 * worst


def test_few_rows_of_an_awkward_table_take_a_pass_and_all_agree_with_refits(monkeypatch):
    passes = []

    def count_passes(owner, name):
        method = getattr(owner, name)

        def counting(self, moves, *more):
            passes.append(moves.shape[1])
            return method(self, moves, *more)

        monkeypatch.setattr(owner, name, counting)

    count_passes(QuadraticTerm, "sum_over_examples")
    count_passes(Remainder, "exact")
    count_passes(linked.Linked, "_evaluate")
    X, y = awkward_sample(10_000)
    model = LogisticRegression(solver="newton-cholesky", tol=1e-13)
    found = stabexp.influence(model, X, y, perturbation="remove", resamples=0, exact=True).rows
    assert sum(passes) < len(y) / 20

    probabilities = model.fit(X, y).predict_proba(X)[:, 1]
    for row in [*found.nlargest(4, "distance").itertuples(), *found[::2500].itertuples()]:
        model.fit(np.delete(X, row.position, 0), np.delete(y, row.position))
        distance = np.sqrt(np.mean((model.predict_proba(X)[:, 1] - probabilities) ** 2))
        assert abs(row.distance - distance) <= row.distance_error + 1e-12
        assert row.distance_error <= 1e-4 * distance


def test_a_factorisation_in_blocks_stays_orthogonal_for_nearly_collinear_columns():
    X = np.vander(np.linspace(0, 1, 9000), 12)
    Q, R = tall_qr(X)
    np.testing.assert_allclose(Q.T @ Q, np.eye(12), atol=1e-13)
    np.testing.assert_allclose(Q @ R, X, atol=1e-13)
    singular_values = np.linalg.svd(triangular_factor(X), compute_uv=False)
    np.testing.assert_allclose(singular_values, np.linalg.svd(X, compute_uv=False), rtol=1e-6)
