"""Losses of a score u = ⟨h, x⟩, each with the constants that the bounds need.

In the constants, U bounds |u| and Y bounds |y|. Margin losses take y in {−1, +1}.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy.special import logsumexp

from stabexp._types import Array
from stabexp.errors import InputError, Unsupported, check_choice


def sigmoid(z: Array) -> Array:
    """1/(1 + e^−z), without overflow. It works in place on one copy, which halves its time."""
    values = np.asarray(np.negative(z), dtype=float)
    np.minimum(values, 700.0, out=values)
    np.exp(values, out=values)
    values += 1
    np.divide(1, values, out=values)
    return values


def sigmoid_slope(z: Array) -> Array:
    return np.asarray(sigmoid(z) * sigmoid(-z))


def softmax(scores: Array) -> Array:
    """The probabilities of the classes along the last axis, without overflow."""
    values = np.exp(scores - scores.max(axis=-1, keepdims=True))
    values /= values.sum(axis=-1, keepdims=True)
    return np.asarray(values)


class HigherDerivatives(NamedTuple):
    """Derivatives of a loss in the score, each divided by the second derivative."""

    third: Array
    fourth: Array
    fifth: Array


@dataclass(frozen=True)
class Loss:
    """A loss ℓ(u, y) of the score u and the target y. Its methods work elementwise on arrays.

    Every loss defines `value` and `slope_rule`. A smooth loss also defines `curvature`, and a
    piecewise linear one defines `box`. A loss in `LOSSES` defines the constants of the bounds too.
    The public `stabexp.Loss` is in `user_loss.py`, and `get_loss` turns it into one of these.
    """

    name: ClassVar[str]
    margin: ClassVar[bool] = False  # it is a function of y·u, for the targets −1 and +1
    convex: ClassVar[bool] = True
    calibrated: ClassVar[bool] = False  # sigmoid(u) estimates a probability
    has_several_scores: ClassVar[bool] = False  # u has a last axis, with a score for each class
    log_link: ClassVar[bool] = False  # e^u estimates the mean of the target
    is_quadratic: ClassVar[bool] = False  # its curvature is the same at every score
    # Its third to sixth derivatives are each at most the second in size. Unless the loss is
    # quadratic, it then defines `higher_derivatives`.
    is_self_concordant: ClassVar[bool] = False
    # The largest |second derivative|, so that the smoothness is s = max_curvature·B². None if the
    # loss has a kink, or if its curvature has no bound.
    max_curvature: ClassVar[float | None] = None

    tau: float = 1.0  # where Huber's loss turns linear; the other losses ignore it

    @property
    def is_smooth(self) -> bool:
        return self.is_self_concordant or self.max_curvature is not None

    @property
    def identity(self) -> Hashable:
        """Risks in two losses can be compared if this is the same for both."""
        return self.name

    def value(self, u: Array, y: Array) -> Array:
        raise NotImplementedError

    @staticmethod
    def slope_rule(u: Any, y: Any, tau: float) -> Any:
        """The derivative in u. `slope` calls it on arrays, and SGD compiles it for numbers."""
        raise NotImplementedError

    def slope(self, u: Array, y: Array) -> Array:
        return np.asarray(self.slope_rule(u, y, self.tau))

    def curvature(self, u: Array, y: Array) -> Array:
        """The second derivative in u."""
        raise NotImplementedError

    def derivatives(self, u: Array, y: Array) -> tuple[Array, Array]:
        """`slope` and `curvature` together, which a loss may compute faster than apart."""
        return self.slope(u, y), self.curvature(u, y)

    def higher_derivatives(self, u: Array) -> HigherDerivatives:
        raise NotImplementedError

    def box(self, y: Array) -> tuple[Array, Array]:
        """The range (low, high) of the dual variable θ: the loss is the largest θ·(y − u) in it."""
        raise NotImplementedError

    def check_targets(self, y: Array) -> Unsupported | None:
        """Why the loss is not defined for these targets, or None if it is."""
        return None

    def lipschitz(self, U: float, Y: float) -> float:
        """L, the largest |slope|. At U = 0 this is L₀, the largest slope at the origin."""
        return 1.0

    def largest(self, U: float, Y: float) -> float:
        """M, the largest value."""
        raise NotImplementedError

    def pull(self, Y: float) -> float:
        """K, the largest −u·slope(u): how hard one example can pull h away from 0."""
        raise NotImplementedError


class Squared(Loss):
    name = "squared"
    is_quadratic = True
    is_self_concordant = True
    max_curvature = 2.0

    def value(self, u: Array, y: Array) -> Array:
        return np.asarray(np.square(u - y))

    @staticmethod
    def slope_rule(u: Any, y: Any, tau: float) -> Any:
        return 2 * (u - y)

    def curvature(self, u: Array, y: Array) -> Array:
        return np.full_like(u, 2.0)

    def lipschitz(self, U: float, Y: float) -> float:
        return 2 * (U + Y)

    def largest(self, U: float, Y: float) -> float:
        return (U + Y) * (U + Y)

    def pull(self, Y: float) -> float:
        return Y**2 / 2


class Huber(Loss):
    """Half the squared residual up to a residual of `tau`, and linear beyond."""

    name = "huber"
    max_curvature = 1.0

    def value(self, u: Array, y: Array) -> Array:
        residual = np.abs(u - y)
        clipped = np.minimum(residual, self.tau)
        return np.asarray(clipped * (residual - clipped / 2))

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
    name = "logistic"
    margin = True
    calibrated = True
    is_self_concordant = True
    max_curvature = 0.25

    def value(self, u: Array, y: Array) -> Array:
        # This is log(1 + e^−|m|) − min(m, 0) for the margin m. It is computed in place, since on
        # many rows the temporary arrays cost half the time.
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
        smaller_probability = sigmoid(-np.abs(u))
        return np.asarray(smaller_probability * (1 - smaller_probability))

    def derivatives(self, u: Array, y: Array) -> tuple[Array, Array]:
        error_probability = sigmoid(-y * u)
        return -y * error_probability, error_probability * (1 - error_probability)

    def higher_derivatives(self, u: Array) -> HigherDerivatives:
        t = 1 - 2 * sigmoid(u)
        return HigherDerivatives(third=t, fourth=1.5 * t * t - 0.5, fifth=t * (3 * t * t - 2))

    def lipschitz(self, U: float, Y: float) -> float:
        return 1 / (1 + math.exp(-U))

    def largest(self, U: float, Y: float) -> float:
        return U + math.log1p(math.exp(-U))

    def pull(self, Y: float) -> float:
        return 0.27847  # the maximum of m/(1 + e^m), rounded up


class Hinge(Loss):
    name = "hinge"
    margin = True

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
    """A smooth and bounded stand-in for the 0/1 loss. It is not convex."""

    name = "sigmoid"
    margin = True
    convex = False
    max_curvature = 1 / (6 * math.sqrt(3))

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

    name = "poisson"
    log_link = True
    is_self_concordant = True

    def value(self, u: Array, y: Array) -> Array:
        return np.asarray(np.exp(u) - y * (u + 1 - np.log(np.where(y > 0, y, 1))))

    @staticmethod
    def slope_rule(u: Any, y: Any, tau: float) -> Any:
        return np.exp(u) - y

    def curvature(self, u: Array, y: Array) -> Array:
        return np.asarray(np.exp(u))

    def higher_derivatives(self, u: Array) -> HigherDerivatives:
        ones = np.ones_like(u)
        return HigherDerivatives(third=ones, fourth=ones, fifth=ones)

    def check_targets(self, y: Array) -> Unsupported | None:
        return Unsupported("a count is below 0") if (y < 0).any() else None


class Multinomial(Loss):
    """The log loss of the softmax of K scores. The target is a class number from 0 to K − 1."""

    name = "multinomial"
    calibrated = True
    has_several_scores = True

    def value(self, u: Array, y: Array) -> Array:
        of_true_class = np.where(self._is_true_class(u, y), u, 0).sum(axis=-1)
        return np.asarray(logsumexp(u, axis=-1) - of_true_class)

    def slope(self, u: Array, y: Array) -> Array:
        """The gradient in the scores."""
        return np.asarray(softmax(u) - self._is_true_class(u, y))

    @staticmethod
    def _is_true_class(u: Array, y: Array) -> Array:
        return np.asarray(np.asarray(y)[..., None] == np.arange(u.shape[-1]))


# The losses that have the constants of the bounds, and that users choose by name.
LOSSES: dict[str, type[Loss]] = {
    loss.name: loss for loss in (Squared, Huber, Absolute, Logistic, Hinge, Sigmoid)
}


@runtime_checkable
class LossDefinition(Protocol):
    """The public `stabexp.Loss`, whose module depends on this one."""

    def _of_score(self) -> Loss: ...


def get_loss(loss: str | Loss | LossDefinition, tau: float = 1.0) -> Loss:
    """The loss of that name, or a user's own. `tau` matters to Huber's alone."""
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str) and isinstance(loss, LossDefinition):
        return loss._of_score()
    return LOSSES[check_choice("loss", loss, LOSSES)](tau)


def training_loss(
    choice: str | LossDefinition, tau: float, *, of_margin: bool, must_be_convex: bool
) -> Loss:
    """The loss of one of our estimators. A classifier takes the losses of a margin."""
    if not isinstance(choice, str) and isinstance(choice, LossDefinition):
        loss = get_loss(choice)
        if loss.margin and not of_margin:
            raise InputError(
                f"The loss {loss.name!r} is a function of the margin, and a regressor needs one of "
                "the residual. Use a classifier, or write a Loss with of='residual'."
            )
        if of_margin and not loss.margin:
            raise InputError(
                f"The loss {loss.name!r} is a function of the residual, and a classifier needs one "
                "of the margin. Use a regressor, or write a Loss with of='margin'."
            )
        return loss
    if callable(choice):
        raise InputError(
            "A learner's loss needs its slope too. Give stabexp.Loss(name, value, slope) in place "
            "of a function."
        )
    suitable = [
        name
        for name, loss_type in LOSSES.items()
        if loss_type.margin == of_margin and (loss_type.convex or not must_be_convex)
    ]
    return get_loss(check_choice("loss", choice, suitable), tau)
