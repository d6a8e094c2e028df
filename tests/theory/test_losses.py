"""The constants of each loss against a search on a grid."""

import numpy as np
import pytest

from stabexp.theory.losses import LOSSES, get_loss

TAU = 0.7
DEFINITIONS = {
    "squared": lambda u, y: (y - u) ** 2,
    "huber": lambda u, y: np.where(
        abs(u - y) < TAU, (u - y) ** 2 / 2, TAU * (abs(u - y) - TAU / 2)
    ),
    "absolute": lambda u, y: abs(u - y),
    "logistic": lambda u, y: np.logaddexp(0, -y * u),
    "hinge": lambda u, y: np.maximum(0, 1 - y * u),
    "sigmoid": lambda u, y: (1 - np.tanh(y * u / 2)) / 2,
}
# A loss with no independent definition here still has its slope and constants checked.
DEFINITIONS = {name: get_loss(name, TAU).value for name in LOSSES} | DEFINITIONS
every_loss = pytest.mark.parametrize("name", DEFINITIONS)


def grid(name, U, Y):
    targets = [-1.0, 1.0] if get_loss(name).margin else np.linspace(-Y, Y, 5)
    return np.meshgrid(np.linspace(-U, U, 20_000), targets)


def slope(name, u, y, step=1e-7):
    return (DEFINITIONS[name](u + step, y) - DEFINITIONS[name](u - step, y)) / (2 * step)


@every_loss
def test_value_and_slope(name):
    loss, (u, y) = get_loss(name, TAU), grid(name, 6, 2)
    np.testing.assert_allclose(loss.value(u, y), DEFINITIONS[name](u, y), atol=1e-14)
    np.testing.assert_allclose(loss.slope(u, y), slope(name, u, y), atol=1e-6)


@every_loss
def test_large_scores_do_not_overflow(name):
    loss, (u, y) = get_loss(name, TAU), grid(name, 1e4, 2)
    with np.errstate(over="raise", invalid="raise"):
        np.testing.assert_allclose(loss.value(u, y), DEFINITIONS[name](u, y), atol=1e-14)
        assert np.isfinite(loss.slope(u, y)).all()


@pytest.mark.parametrize(("U", "Y"), [(0, 0.3), (0, 2), (0.1, 0.3), (1, 1), (5, 2)])
@every_loss
def test_L_and_M_are_the_largest_slope_and_value(name, U, Y):
    loss, (u, y) = get_loss(name, TAU), grid(name, U, Y)
    assert loss.lipschitz(U, Y) == pytest.approx(abs(slope(name, u, y)).max(), rel=1e-6)
    largest = DEFINITIONS[name](u, y).max()
    if name == "sigmoid":  # the supremum over all scores is used
        assert largest < loss.largest(U, Y) == 1
    else:
        assert loss.largest(U, Y) == pytest.approx(largest)


@every_loss
def test_curvature_or_box(name):
    loss, (u, y) = get_loss(name, TAU), grid(name, 6, 2)
    bends = np.diff(DEFINITIONS[name](u, y), 2) / (u[0, 1] - u[0, 0]) ** 2
    assert loss.convex == (bends.min() > -1e-6)
    if loss.max_curvature is None:
        low, high = loss.box(y)
        expected = DEFINITIONS[name](u, y)
        np.testing.assert_allclose(np.maximum(low * (y - u), high * (y - u)), expected, atol=1e-14)
        return
    assert loss.max_curvature == pytest.approx(abs(bends).max(), rel=1e-5)
    wrong = abs(loss.curvature(u, y)[:, 1:-1] - bends) > 1e-5
    assert wrong.sum(axis=1).max() <= (4 if name == "huber" else 0)  # beside its two joints


@pytest.mark.parametrize("name", [name for name, loss in LOSSES.items() if loss.convex])
@pytest.mark.parametrize("Y", [0.5, 1.2, 3])
def test_K_is_the_largest_pull(name, Y):
    u, y = grid(name, 4, Y)
    largest = (-u * slope(name, u, y)).max()
    assert largest * (1 - 1e-6) <= get_loss(name, TAU).pull(Y) <= largest * (1 + 1e-3)
