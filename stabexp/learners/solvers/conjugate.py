"""Newton's method with conjugate gradients, which needs only products with the rows."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.learners.arrays import EPS, dots, lengths
from stabexp.learners.solvers.hessian_norm import HessianNorm
from stabexp.learners.solvers.scaled_design import ScaledDesign
from stabexp.theory.losses import softmax

_MAX_NEWTON_STEPS = 200
_MAX_PRODUCTS = 20_000  # with the Hessian, in one fit

# A Newton step that shifts no score by more than this is sure to descend.
_SAFE_SHIFT = 0.5

# Over a step that shifts no score by more than this, the Hessian is as good as constant.
_TINY_SHIFT = 1e-6

# The preconditioner takes only this share of the loss's diagonal. On wide data H has
# the eigenvalue 1 many times over, and the whole diagonal would spread it out.
_DIAGONAL_SHARE = 0.01


class OneScore:
    """The weighted derivatives of a loss at scores of shape (n, 1)."""

    def __init__(self, design: ScaledDesign, scores: Array) -> None:
        slopes, curvatures = design.loss.derivatives(scores[:, 0], design.y)
        self.slopes = (design.weights * slopes)[:, None]
        self.curvatures = design.weights * curvatures
        self.typical_curvatures = self.curvatures
        self.intercept_curvature = float(self.curvatures.sum())

    def times(self, shifts: Array) -> Array:
        """The change of the slopes, to first order, when the scores shift."""
        return np.asarray(self.curvatures[:, None] * shifts)


class ClassScores:
    """The same for the softmax loss. `curvatures` bounds each row's largest eigenvalue."""

    def __init__(self, design: ScaledDesign, scores: Array) -> None:
        n, class_count = scores.shape
        self.probabilities = softmax(scores)
        self.weighted = design.weights[:, None] * self.probabilities
        # 1 − p is summed from the other classes, which keeps its digits where p is near 1.
        others = 1 - np.eye(class_count)
        weighted_complements = self.weighted @ others
        own_class = (np.arange(n), design.y)
        self.slopes = self.weighted.copy()
        self.slopes[own_class] = -weighted_complements[own_class]
        traces = dots(self.probabilities, weighted_complements)
        self.curvatures = np.minimum(traces, design.weights / 2)
        self.typical_curvatures = traces / (class_count - 1)

        # The least eigenvalue, 0, belongs to equal changes of all intercepts, which are ruled out.
        couplings = np.nan_to_num(self.weighted.T @ self.probabilities) * others
        eigenvalues = np.linalg.eigvalsh(np.diag(couplings.sum(axis=1)) - couplings)
        self.intercept_curvature = float(eigenvalues[1] - 8 * EPS * eigenvalues[-1])

    def times(self, shifts: Array) -> Array:
        return np.asarray(self.weighted * (shifts - dots(self.probabilities, shifts)[:, None]))


class Step(NamedTuple):
    move: Array
    shifts: Array  # of the scores
    products: int  # with the Hessian, that it cost


class Point:
    """A `ScaledDesign` at the point v, of shape (d + 1, classes). Classes sum to 0 in v."""

    def __init__(self, design: ScaledDesign, v: Array) -> None:
        self.design = design
        self.v = v
        self.scores = design.scores(v)
        kind = ClassScores if design.loss.has_several_scores else OneScore
        self.derivatives = kind(design, self.scores)
        self.gradient = design.row_sums(self.derivatives.slopes) + design.is_penalised * v
        self.norm = HessianNorm(
            design,
            self.derivatives.curvatures,
            design.row_lengths * (design.weights > 0),
            self.derivatives.intercept_curvature,
        )
        self.gradient_length = self.dual_length(self.gradient)

    def dual_length(self, gradient: Array) -> float:
        """An upper bound on √(gᵀH⁻¹g) for a gradient g and the Hessian H."""
        penalised = gradient[:-1] if self.design.has_free_intercept else gradient
        return float(self.norm.dual_length(_length(penalised), _length(gradient[-1])))

    @cached_property
    def rounding(self) -> float:
        """An allowance for rounding in the gradient's length."""
        slope_sizes = lengths(self.derivatives.slopes)
        coef_length = _length(self.design.is_penalised * self.v)
        intercept_size = _length(self.design.constant * self.v[-1])
        return float(self.norm.rounding(slope_sizes, coef_length, intercept_size))

    def error(self, gradient_length: float) -> float:
        """The certified distance to the minimiser in the norm of H, given the gradient's length."""
        return float(self.norm.error(gradient_length + self.rounding))

    def gradient_length_from(self, move: Array) -> float:
        """A tighter bound on the gradient's length, from a Newton step.

        The gradient is the step's residual less H·move, and that has exactly the move's length.
        """
        product, _ = self.times_hessian(move)
        move_length = math.sqrt(abs(np.vdot(move, product)))
        return move_length + self.dual_length(self.gradient + product)

    def times_hessian(self, move: Array) -> tuple[Array, Array]:
        """H·move, and the shifts of the scores."""
        shifts = self.design.scores(move)
        product = self.design.row_sums(self.derivatives.times(shifts))
        product += move
        if self.design.has_free_intercept:
            product[-1] -= move[-1]
        return product, shifts

    def newton_step(self, most_products: int) -> Step:
        """Solve H·move = −gradient by conjugate gradients, as far as the step can benefit."""
        inverse_diagonal = 1 / self._preconditioner()
        move = np.zeros(self.v.shape)
        shifts = np.zeros(self.scores.shape)
        residual = without_common_part(-self.gradient)
        direction = inverse_diagonal * residual
        size = first_size = np.vdot(residual, direction)
        products = 0
        while products < most_products:
            product, direction_shifts = self.times_hessian(direction)
            products += 1
            curvature = np.vdot(direction, product)
            if not curvature > 0:
                break
            amount = size / curvature
            move += amount * direction
            shifts += amount * direction_shifts
            product *= amount
            residual -= product
            preconditioned = inverse_diagonal * residual
            last_size = size
            size = np.vdot(residual, preconditioned)
            # The step leaves a gradient of about its shift times the present one in any case.
            useful_share = max(0.1 * min(self.largest_shift(shifts), 1), 1e-12)
            if size <= useful_share**2 * first_size:
                break
            if self.dual_length(residual) <= self.rounding / 2:
                break
            direction *= size / last_size
            direction += preconditioned
        return Step(without_common_part(move), shifts, products)

    def largest_shift(self, shifts: Array) -> float:
        """Over a move with these shifts, the Hessian changes by at most a factor e to this."""
        if self.design.loss.is_quadratic:
            return 0.0
        largest = float(np.abs(shifts).max())
        return largest if shifts.shape[1] == 1 else 2 * largest

    def damped(self, step: Step) -> Array:
        """The point after the step. A long step is halved until it descends."""
        share = 1.0
        shift = self.largest_shift(step.shifts)
        # A short step is not tested, since the rounding of the value could hide its descent.
        while _SAFE_SHIFT < share * shift < math.inf:
            scores = self.scores + share * step.shifts
            if self._value_at(self.v + share * step.move, scores) < self.value:
                break
            share /= 2
        return np.asarray(self.v + share * step.move)

    @cached_property
    def value(self) -> float:
        return self._value_at(self.v, self.scores)

    def _value_at(self, v: Array, scores: Array) -> float:
        design = self.design
        losses = design.loss.value(scores if scores.shape[1] > 1 else scores[:, 0], design.y)
        return float(design.weights @ losses + _length(design.is_penalised * v) ** 2 / 2)

    def _preconditioner(self) -> Array:
        """A stand-in for the Hessian's diagonal, of shape (d + 1, 1)."""
        from_loss = self.design.column_squares(self.derivatives.typical_curvatures)
        return np.asarray(self.design.is_penalised + _DIAGONAL_SHARE * from_loss[:, None])


def minimise(point: Point) -> tuple[Point, float]:
    """The minimiser and its certified error, which is infinite unless rounding was reached."""
    products_left = _MAX_PRODUCTS
    last_length = math.inf
    for _ in range(_MAX_NEWTON_STEPS):
        length = point.gradient_length
        if not math.isfinite(length + point.rounding) or products_left <= 0:
            break
        if length <= point.rounding:
            return point, point.error(length)
        step = point.newton_step(products_left)
        products_left -= step.products
        if point.largest_shift(step.shifts) < _TINY_SHIFT:
            length = min(length, point.gradient_length_from(step.move))
            # So short a step at least halves the gradient, unless that is rounding.
            has_stalled = not length < last_length / 2
            if length <= 2 * point.rounding or (has_stalled and length <= 100 * point.rounding):
                return point, point.error(length)
            last_length = length
        point = Point(point.design, point.damped(step))
    return point, math.inf


def _length(values: Array) -> float:
    return math.sqrt(np.vdot(values, values))


def without_common_part(values: Array) -> Array:
    """Make each row sum to 0 over the classes, since a common part changes no probability."""
    class_count = values.shape[1]
    if class_count == 1:
        return values
    return np.asarray(values @ (np.eye(class_count) - 1 / class_count))
