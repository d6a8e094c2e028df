"""The RKHS norm, against explicit feature maps and against the models' own outputs."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from stabexp import InputError, SyntheticRegression, Table, measure, remove_one, replace_one

_rng = np.random.default_rng(0)
X = _rng.normal(size=(26, 3))
y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
FOUR = np.array(list("dbca"))[np.arange(26) % 4]
OVO = {"decision_function_shape": "ovo"}


def outputs(model, points):
    """The outputs without the intercept, and the intercept."""
    values = getattr(model, "decision_function", model.predict)(points).reshape(len(points), -1)
    intercept = np.ravel(getattr(model, "intercept_", 0.0))
    return values - intercept, intercept


@pytest.mark.parametrize(
    ("learner", "target", "gram"),
    [
        (KernelRidge(kernel="rbf"), y, rbf_kernel(X)),
        (KernelRidge(kernel="laplacian", gamma=2), np.c_[y, y**2], laplacian_kernel(X, gamma=2)),
        (SVR(gamma=0.7), y, rbf_kernel(X, gamma=0.7)),
        (NuSVR(gamma="auto"), y, rbf_kernel(X, gamma=1 / 3)),
        (SVR(kernel="poly", gamma=0.5, degree=2, coef0=2), y, (0.5 * X @ X.T + 2) ** 2),
        (SVC(gamma=0.7), y > 0, rbf_kernel(X, gamma=0.7)),
        (SVC(gamma=0.7, **OVO), FOUR, rbf_kernel(X, gamma=0.7)),
        (NuSVC(gamma=0.7, **OVO), FOUR, rbf_kernel(X, gamma=0.7)),
        (SVC(kernel="linear", **OVO), FOUR, X @ X.T),
    ],
)
def test_distance_is_that_of_the_function_with_those_values(learner, target, gram):
    order = np.r_[25, 1:25]
    a, b = clone(learner).fit(X[:25], target[:25]), clone(learner).fit(X[order], target[order])
    # A function in the span of the points with values f has the squared norm fᵀK⁺f.
    f, intercept = (u - v for u, v in zip(outputs(a, X), outputs(b, X), strict=True))
    squared = np.sum(f * (np.linalg.pinv(gram, 1e-12) @ f)) + intercept @ intercept
    found = replace_one(
        learner, X[:25], target[:25], [0, 0], X[[25, 0]], target[[25, 0]], norm="rkhs"
    )
    assert found.norm == "rkhs"
    assert found.distance[0] == pytest.approx(np.sqrt(squared), rel=1e-7)
    assert found.distance[0] > 0.01
    assert found.distance[1] == 0


def test_a_tiny_distance_is_not_lost_to_cancellation():
    gram = rbf_kernel(X)
    per_unit = np.linalg.inv(gram + np.eye(26))[0]
    found = replace_one(KernelRidge(kernel="rbf"), X, y, [0], X[:1], y[:1] + 1e-9)
    assert found.distance[0] == pytest.approx(
        1e-9 * np.sqrt(per_unit @ gram @ per_unit), rel=1e-4, abs=0
    )


def test_a_machine_with_no_support_vector():
    learner = SVR(gamma=1.0, epsilon=50)
    moved = clone(learner).fit(X, np.r_[9, y[1:]]).intercept_ - clone(learner).fit(X, y).intercept_
    found = replace_one(learner, X, y, [0], X[:1], [9.0], norm="rkhs")
    assert found.distance[0] == pytest.approx(abs(moved[0]))
    study = measure(learner, Table(X, y), sizes=[9], trials=2, pilot=3, norm="rkhs")
    assert np.isfinite(study.samples.deviation).all()


@pytest.mark.parametrize(
    ("learner", "cause"),
    [
        (SVR(), "gamma='scale'"),
        (SVR(kernel="sigmoid", gamma=1.0), "positive semidefinite"),
        (SVR(kernel="poly", gamma=1.0, coef0=-1), "coef0"),
        (make_pipeline(StandardScaler(), SVR(gamma=1.0)), "columns as they are"),
    ],
)
def test_without_one_fixed_kernel_there_is_no_rkhs(learner, cause):
    assert remove_one(learner, X, y, [0]).norm == "predictions"
    with pytest.raises(InputError, match=cause):
        remove_one(learner, X, y, [0], norm="rkhs")


@pytest.mark.parametrize("learner", [KernelRidge(), SVR(kernel="linear")])
def test_a_study_with_the_linear_kernel_is_the_study_of_the_coefficients(learner):
    kernel, plain = (
        measure(learner, SyntheticRegression(3), sizes=[20], trials=4, pilot=12, norm=norm)
        for norm in ("rkhs", 2)
    )
    np.testing.assert_allclose(kernel.summary["mean"], plain.summary["mean"], rtol=1e-6)
    for name in ("deviation", "deviation_error"):
        np.testing.assert_allclose(kernel.samples[name], plain.samples[name], rtol=1e-6)
