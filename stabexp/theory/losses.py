"""Losses of a score u = ⟨h, x⟩, each with the constants that the bounds need.

In the constants, U bounds |u| and Y bounds |y|. Margin losses take y in {−1, +1}.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stabexp._types import Array
from stabexp.errors import check_choice


def sigmoid(z: Array) -> Array:
    """1/(1 + e^−z), without overflow."""
    found = np.asarray(np.negative(z), dtype=float)  # the rest is in place, which halves its time
    np.exp(np.minimum(found, 700.0, out=found), out=found)
    found += 1
    np.divide(1, found, out=found)
    return found


def sigmoid_slope(z: Array) -> Array:
    return np.asarray(sigmoid(z) * sigmoid(-z))


@dataclass(frozen=True)
class Loss:
    """A smooth loss defines `curvature`; a piecewise linear one, `box`."""

    name: ClassVar[str]
    margin: ClassVar[bool] = False
    convex: ClassVar[bool] = True
    calibrated: ClassVar[bool] = False  # whether sigmoid(u) estimates a probability
    has_bends: ClassVar[bool] = False  # whether it defines `bends`
    # The largest |second derivative| in u, so that s = max_curvature·B². None if there is a kink.
    max_curvature: ClassVar[float | None] = None
    tau: float = 1.0

    def value(self, u: Array, y: Array) -> Array:
        raise NotImplementedError

    @staticmethod
    def slope_rule(u: Any, y: Any, tau: float) -> Any:
        """It serves arrays, and SGD's loops compile it for single numbers."""
        raise NotImplementedError

    def slope(self, u: Array, y: Array) -> Array:
        return np.asarray(self.slope_rule(u, y, self.tau))

    def curvature(self, u: Array, y: Array) -> Array:
        raise NotImplementedError

    def derivatives(self, u: Array, y: Array) -> tuple[Array, Array]:
        """`slope` and `curvature`, for a loss that can share work between them."""
        return self.slope(u, y), self.curvature(u, y)

    def bends(self, u: Array) -> tuple[Array, Array, Array] | None:
        """The third, fourth and fifth derivatives over the second, or None if they are all 0.

        Only for a loss in which each of these, and the sixth, lies in [−1, 1].
        """
        raise NotImplementedError

    def box(self, y: Array) -> tuple[Array, Array]:
        """(low, high) such that the loss is the largest θ·(y − u) for θ between them."""
        raise NotImplementedError

    def lipschitz(self, U: float, Y: float) -> float:
        """L. At U = 0 this is L₀, the largest slope at the origin."""
        return 1.0

    def largest(self, U: float, Y: float) -> float:
        """M."""
        raise NotImplementedError

    def pull(self, Y: float) -> float:
        """K, the largest −u·slope(u): how hard one example can pull h away from 0."""
        raise NotImplementedError


class Squared(Loss):
    name, max_curvature, has_bends = "squared", 2.0, True

    def value(self, u: Array, y: Array) -> Array:
        return np.asarray(np.square(u - y))

    @staticmethod
    def slope_rule(u: Any, y: Any, tau: float) -> Any:
        return 2 * (u - y)

    def curvature(self, u: Array, y: Array) -> Array:
        return np.full_like(u, 2.0)

    def bends(self, u: Array) -> None:
        return None

    def lipschitz(self, U: float, Y: float) -> float:
        return 2 * (U + Y)

    def largest(self, U: float, Y: float) -> float:
        return (U + Y) * (U + Y)

    def pull(self, Y: float) -> float:
        return Y**2 / 2


class Huber(Loss):
    """r²/2 up to |r| = tau, then linear."""

    name, max_curvature = "huber", 1.0

    def value(self, u: Array, y: Array) -> Array:
        r = np.abs(u - y)
        inner = np.minimum(r, self.tau)
        return np.asarray(inner * (r - inner / 2))

    @staticmethod
    def slope_rule(u: Any, y: Any, tau: float) -> Any:
        return np.minimum(np.maximum(u - y, -tau), tau)

    def curvature(self, u: Array, y: Array) -> Array:
        return np.asarray(np.abs(u - y) <= self.tau, dtype=float)

    def lipschitz(self, U: float, Y: float) -> float:
        return min(self.tau, U + Y)

    def largest(self, U: float, Y: float) -> float:
        return float(self.value(np.array(U), np.array(-Y)))

    def pull(self, Y: float) -> float:
        return Y**2 / 4 if 2 * self.tau >= Y else self.tau * (Y - self.tau)


class Absolute(Loss):
    name = "absolute"

    def value(self, u: Array, y: Array) -> Array:
        return np.asarray(np.abs(u - y))

    @staticmethod
    def slope_rule(u: Any, y: Any, tau: float) -> Any:
        return np.sign(u - y)

    def box(self, y: Array) -> tuple[Array, Array]:
        return -np.ones_like(y), np.ones_like(y)

    def largest(self, U: float, Y: float) -> float:
        return U + Y

    def pull(self, Y: float) -> float:
        return Y


class Logistic(Loss):
    name, margin, max_curvature = "logistic", True, 0.25
    calibrated = has_bends = True

    def value(self, u: Array, y: Array) -> Array:
        # log(1 + e^−|m|) − min(m, 0), in place: on many rows the temporaries cost half the time.
        m = np.asarray(y * u, dtype=float)
        tail = np.asarray(np.abs(m))
        np.exp(np.negative(tail, out=tail), out=tail)
        if tail.min(initial=1) > 0.02:  # log is twice as fast, and here adding 1 costs no digits
            np.log(np.add(tail, 1, out=tail), out=tail)
        else:
            np.log1p(tail, out=tail)
        tail -= np.minimum(m, 0, out=m)
        return tail

    @staticmethod
    def slope_rule(u: Any, y: Any, tau: float) -> Any:
        return -y * sigmoid(-y * u)

    def curvature(self, u: Array, y: Array) -> Array:
        small = sigmoid(-np.abs(u))
        return np.asarray(small * (1 - small))

    def derivatives(self, u: Array, y: Array) -> tuple[Array, Array]:
        wrong = sigmoid(-y * u)
        return -y * wrong, wrong * (1 - wrong)

    def bends(self, u: Array) -> tuple[Array, Array, Array]:
        t = 1 - 2 * sigmoid(u)
        return t, 1.5 * t * t - 0.5, t * (3 * t * t - 2)

    def lipschitz(self, U: float, Y: float) -> float:
        return 1 / (1 + math.exp(-U))

    def largest(self, U: float, Y: float) -> float:
        return U + math.log1p(math.exp(-U))

    def pull(self, Y: float) -> float:
        return 0.27847  # the maximum of m/(1 + e^m), rounded up


class Hinge(Loss):
    name, margin = "hinge", True

    def value(self, u: Array, y: Array) -> Array:
        return np.asarray(np.maximum(1 - y * u, 0))

    @staticmethod
    def slope_rule(u: Any, y: Any, tau: float) -> Any:
        return -y * (y * u < 1)

    def box(self, y: Array) -> tuple[Array, Array]:
        return np.minimum(y, 0), np.maximum(y, 0)

    def largest(self, U: float, Y: float) -> float:
        return 1 + U

    def pull(self, Y: float) -> float:
        return 1.0


class Sigmoid(Loss):
    name, margin, convex, max_curvature = "sigmoid", True, False, 1 / (6 * math.sqrt(3))

    def value(self, u: Array, y: Array) -> Array:
        return sigmoid(-y * u)

    @staticmethod
    def slope_rule(u: Any, y: Any, tau: float) -> Any:
        return -y * sigmoid_slope(u)

    def curvature(self, u: Array, y: Array) -> Array:
        return np.asarray(sigmoid_slope(u) * (1 - 2 * sigmoid(-y * u)))

    def lipschitz(self, U: float, Y: float) -> float:
        return 0.25

    def largest(self, U: float, Y: float) -> float:
        return 1.0


class Poisson(Loss):
    """Half the deviance of a count with the mean e^u. It has no largest slope, and so no bounds."""

    name, has_bends = "poisson", True

    def value(self, u: Array, y: Array) -> Array:
        return np.asarray(np.exp(u) - y * (u + 1 - np.log(np.where(y > 0, y, 1))))

    @staticmethod
    def slope_rule(u: Any, y: Any, tau: float) -> Any:
        return np.exp(u) - y

    def curvature(self, u: Array, y: Array) -> Array:
        return np.asarray(np.exp(u))

    def bends(self, u: Array) -> tuple[Array, Array, Array]:
        return np.ones_like(u), np.ones_like(u), np.ones_like(u)


LOSSES: dict[str, type[Loss]] = {
    loss.name: loss for loss in (Squared, Huber, Absolute, Logistic, Hinge, Sigmoid)
}


def get_loss(loss: "str | Loss", tau: float = 1.0) -> Loss:
    """The loss of that name. `tau` matters to Huber's alone."""
    if isinstance(loss, Loss):
        return loss
    return LOSSES[check_choice("loss", loss, LOSSES)](tau)
