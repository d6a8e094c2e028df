"""Distances between multiclass models, against probabilities that are computed one by one."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stabexp
from stabexp.adapters.fits import LinearFits
from stabexp.adapters.target import Target
from stabexp.norms.softmax import SoftmaxExpansion


def as_fits(parameters, errors=0.0, axes=None):
    return LinearFits(
        parameters[..., :-1],
        np.full(len(parameters), errors),
        Target.classification(np.arange(parameters.shape[1])),
        intercept=parameters[..., -1],
        calibrated=True,
        axes=axes,
    )


def plain_distances(parameters, others, points):
    def probabilities(h):
        return softmax(points @ h[:, :-1].T + h[:, -1], axis=1)

    changes = [probabilities(other) - probabilities(parameters) for other in others]
    return np.linalg.norm(changes, axis=(1, 2)) / np.sqrt(len(points))


def points_and_fit(kind, classes=4):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((600, 3)) + 2
    parameters = rng.standard_normal((classes, 4)) / 2
    if kind == "collinear":
        points[:, 0] = points[:, 1] - points[:, 2]
    elif kind == "constant":
        points[:, 0] = 7
    elif kind == "outlier":
        points[0] *= 1e4
    elif kind == "confident":
        parameters *= 40
    elif kind == "unlikely class":
        parameters[0, -1] = -800
    return points, parameters


@pytest.mark.parametrize(
    "kind", ["ordinary", "collinear", "constant", "outlier", "confident", "unlikely class"]
)
def test_distances_lie_within_their_errors(kind):
    points, parameters = points_and_fit(kind)
    sizes = np.append(0, np.geomspace(1e-6, 1e3, 299))
    others = parameters + sizes[:, None, None] * np.random.default_rng(1).normal(size=(300, 4, 4))
    expansion = SoftmaxExpansion(as_fits(parameters[None]), points)
    distances, errors = expansion.distances(as_fits(others))
    exact = plain_distances(parameters, others, points)
    assert distances[0] == 0
    assert (np.abs(distances - exact) <= errors + 1e-11 * exact + 1e-14).all()
    assert (errors <= 1e-4 * distances).all()
    if kind in ("ordinary", "collinear", "constant"):  # the expansion was used
        assert np.count_nonzero(errors) > 50


@pytest.mark.parametrize("classes", [3, 6])
def test_the_bound_on_the_later_terms_is_not_idle(classes):
    points, parameters = points_and_fit("ordinary", classes)
    expansion = SoftmaxExpansion(as_fits(parameters[None]), points)
    changes = 5e-3 * np.random.default_rng(1).standard_normal((100, classes, 4))
    distances, errors, _ = expansion._expand(expansion._centred(changes))
    shares = np.abs(distances - plain_distances(parameters, parameters + changes, points)) / errors
    assert 0.003 < shares.max() <= 1


@pytest.mark.parametrize(("kind", "move"), [("ordinary", 0.0), ("confident", -1.0)])
def test_the_error_of_a_fit_is_carried_into_the_norm(kind, move):
    """The second fit is far from the first, where the probabilities are much steeper."""
    points, parameters = points_and_fit(kind)
    rng = np.random.default_rng(2)
    neighbour = parameters * (1 + move)
    expansion = SoftmaxExpansion(as_fits(parameters[None]), points)
    shares = []
    for axis in rng.standard_normal((20, 16, 1)):
        _, errors = expansion.distances(as_fits(neighbour[None], 1e-7, axis))
        exact = neighbour + 1e-7 * axis.reshape(4, 4)
        shares.append(plain_distances(neighbour, [exact], points)[0] / errors[0])
    assert 0.4 < max(shares) <= 1
    fits = as_fits(parameters[None], axes=np.eye(16))
    assert expansion.error_factor(fits) == expansion.error_factor(replace(fits, axes=None))


@pytest.mark.parametrize("has_scaler", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_removals_match_scikit_learn(has_scaler, fit_intercept):
    points, parameters = points_and_fit("ordinary")
    noise = np.random.default_rng(3).gumbel(size=(600, 4))
    y = np.array(list("dbca"))[((points - 2) @ parameters[:, :-1].T + noise).argmax(axis=1)]
    model = LogisticRegression(solver="newton-cholesky", tol=1e-13, fit_intercept=fit_intercept)
    if has_scaler:
        model = make_pipeline(StandardScaler(), model)
    result = stabexp.remove_one(model, points, y, norm="predictions", exact=True)
    assert (result.error <= 1.01e-4 * result.distance).all()

    full = clone(model).fit(points, y).predict_proba(points)
    for row in (0, 1, result.distance.argmax(), result.distance.argmin()):
        refit = clone(model).fit(np.delete(points, row, axis=0), np.delete(y, row))
        distance = np.linalg.norm(refit.predict_proba(points) - full) / np.sqrt(len(y))
        assert abs(result.distance[row] - distance) <= result.error[row] + 1e-10
