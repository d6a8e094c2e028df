"""The synthetic distributions are what they declare."""

import numpy as np
import pytest

from stabexp import InputError, SyntheticClassification, SyntheticRegression


def draw(data, n=5000):
    return data.sample(n, np.random.default_rng(0))


def along(X):
    return X.sum(axis=1) / np.sqrt(X.shape[1])


@pytest.mark.parametrize("d", [1, 2, 30])
@pytest.mark.parametrize("condition", [1, 1e6])
@pytest.mark.parametrize("noise", [0, 0.3, 1])
def test_regression_keeps_its_bounds_and_its_noise(d, condition, noise):
    data = SyntheticRegression(d, noise=noise, condition=condition, feature_bound=2, target_bound=3)
    X, y = draw(data)
    assert (X.shape, y.shape) == ((5000, d), (5000,))
    np.testing.assert_allclose(np.linalg.norm(X, axis=1), 2, rtol=1e-14)
    assert np.abs(y).max() <= 3 * (1 + 1e-14)
    rest = y / 3 - (1 - noise) * along(X) / 2
    assert np.abs(rest).max() <= noise + 1e-14
    assert rest.std() == pytest.approx(noise / np.sqrt(3), rel=0.03)
    assert abs(np.mean(rest * along(X))) < 0.05


@pytest.mark.parametrize("d", [1, 2, 30])
@pytest.mark.parametrize("condition", [1, 1e6])
@pytest.mark.parametrize("margin", [0, 0.5, 0.99])
def test_classification_keeps_its_bound_and_its_margin(d, condition, margin):
    X, y = draw(SyntheticClassification(d, margin, condition=condition, feature_bound=2))
    np.testing.assert_allclose(np.linalg.norm(X, axis=1), 2, rtol=1e-12)
    assert set(y) == {-1, 1}
    assert abs(y.mean()) < 0.05
    least = (y * along(X)).min() / 2
    assert least >= margin - 1e-12
    if d > 1 and condition == 1:
        assert least < margin + 0.01


@pytest.mark.parametrize("noise", [0.1, 0.5, 1])
def test_labels_flip_at_the_stated_rate(noise):
    X, y = draw(SyntheticClassification(5, 0.2, noise=noise))
    assert np.mean(y * along(X) < 0) == pytest.approx(noise, abs=0.02)


@pytest.mark.parametrize("kind", [SyntheticRegression, SyntheticClassification])
def test_the_condition_sets_the_scale_of_each_feature(kind):
    # Scaling a row cancels in a ratio of two features, which leaves a Cauchy variable.
    X, _ = draw(kind(3, condition=1e4), 20_000)
    np.testing.assert_allclose(np.median(np.abs(X / X[:, :1]), axis=0), [1, 0.1, 0.01], rtol=0.05)
    X, _ = draw(kind(3), 20_000)
    np.testing.assert_allclose(X.T @ X / len(X), np.eye(3) / 3, atol=0.01)


@pytest.mark.parametrize("data", [SyntheticRegression(), SyntheticClassification(noise=0.2)])
def test_a_sample_depends_on_the_generator_alone(data):
    rng = np.random.default_rng(0)
    first, second = data.sample(50, rng), data.sample(50, rng)
    for a, b, again in zip(first, second, draw(data, 50), strict=True):
        np.testing.assert_array_equal(a, again)
        assert not np.array_equal(a, b)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (SyntheticRegression, "d", 0),
        (SyntheticRegression, "noise", 1.1),
        (SyntheticRegression, "target_bound", 0),
        (SyntheticClassification, "margin", 1),
        (SyntheticClassification, "condition", 0.5),
        (SyntheticClassification, "feature_bound", np.nan),
    ],
)
def test_a_bad_setting_is_named(kind, name, value):
    with pytest.raises(InputError, match=f"{name} must be"):
        kind(**{name: value})
