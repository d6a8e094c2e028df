"""Newton's method for a self-concordant loss, in coordinates that make the Hessian the identity.

Such a loss has |ℓ‴| ≤ ℓ″. So a move that shifts no score by more than m changes the Hessian by at
most a factor e^m, and a small gradient proves that a minimiser is near, with no help from a
penalty. Lengths in these whitened coordinates do not depend on the units of the columns.

Examples are stored as columns, of shape (d, n). A batch of moves has the shape (d, moves).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from stabexp._types import Array
from stabexp.learners.arrays import EPS, MANY_FEATURES, column_dots, column_lengths, gram
from stabexp.theory.losses import Loss

_MAX_STEPS = 100
_MAX_CONDITION = 1e14

# A Newton step that shifts no score by more than this is sure to descend.
_SAFE_SHIFT = 0.5

# While the scores stay within this, an earlier Hessian gains almost as many digits in a step.
_REUSE_SHIFT = 0.05


class SingularError(ValueError):
    """The `hessian` has no inverse."""

    def __init__(self, hessian: Array) -> None:
        self.hessian = hessian


@dataclass(frozen=True)
class Design:
    """An objective laid out as arrays: Σ weight·loss(⟨h, z⟩, y) + Σ penalty_curvature·h²/2.

    Behind a centring scaler, an intercept that is not free needs a term of its own, because each
    neighbour has another centre. That term is h[-1]²/(2·inverse_penalty), and is kept out of the
    Hessian. An `inverse_penalty` of 0 holds the intercept at 0, and None means no such term.
    """

    columns: Array
    y: Array
    weights: Array
    loss: Loss
    penalty_curvature: Array
    inverse_penalty: float | None = None

    def value(self, h: Array, scores: Array) -> float:
        losses = self.weights * self.loss.value(scores, self.y)
        intercept_term = h[-1] ** 2 / (2 * self.inverse_penalty) if self.inverse_penalty else 0.0
        return float(losses.sum() + self.penalty_curvature @ h**2 / 2 + intercept_term)

    @cached_property
    def feature_squares(self) -> Array:
        """The sum of squares of each feature."""
        return np.asarray(np.einsum("ji,ji->j", self.columns, self.columns))


class InterceptTerm(NamedTuple):
    """The term value²/(2·inverse_penalty) of a `Design`. A move c adds ⟨direction, c⟩ to value."""

    direction: Array
    value: Array | float
    inverse_penalty: float

    def adjust(self, step: Array, solved_direction: Array) -> Array:
        """Turn a Newton step without this term into one with it (Sherman and Morrison's formula).

        `solved_direction` is the direction times the inverse of the step's Hessian.
        """
        value_after = column_dots(self.direction, step) + self.value
        denominator = self.inverse_penalty + column_dots(self.direction, solved_direction)
        return np.asarray(step - solved_direction * value_after / denominator)

    def step_length(self, step: Array) -> Array:
        """The length of an adjusted step in the norm of the whole Hessian, this term included."""
        squared = column_dots(step, step)
        if self.inverse_penalty:
            squared = squared + column_dots(self.direction, step) ** 2 / self.inverse_penalty
        return np.asarray(np.sqrt(squared))


class Whitening(NamedTuple):
    axes: Array  # (d, d), such that axesᵀ·Hessian·axes is the identity
    hessian_diagonal: Array
    rounding: float  # how far rounding may leave that product from the identity


def certified_distance(
    gradient_norm: Array | float, convexity: Array | float, score_shift: Array | float
) -> Array:
    """How far the minimiser can be from a point. It is infinite where nothing can be proved.

    The Hessian at the point is at least `convexity` times the identity, and a move of length 1
    shifts no score by more than r = `score_shift`. Along a move of length e the slope then grows
    by at least convexity·(1 − exp(−r·e))/r, which cannot exceed the gradient's norm.
    """
    with np.errstate(all="ignore"):
        if_quadratic = np.divide(gradient_norm, convexity)
        t = score_shift * if_quadratic
        # The exact factor is −log(1 − t)/t, which is at most 1/(1 − t).
        return np.where((np.greater(convexity, 0)) & (t < 1), if_quadratic / (1 - t), np.inf)


class WhitenedProblem:
    """A `Design` near the point h. The whitened coordinates c stand for the point h + axes·c.

    A `whitening` from another point saves building the Hessian. Unless the loss is quadratic,
    the result can then take a step, but its `error` is no certificate.
    """

    def __init__(
        self,
        design: Design,
        h: Array,
        scores: Array | None = None,
        whitening: Whitening | None = None,
    ) -> None:
        self.design = design
        self.h = h
        self.scores = h @ design.columns if scores is None else scores
        slopes, curvatures = design.loss.derivatives(self.scores, design.y)
        self.slopes = design.weights * slopes
        self.curvatures = design.weights * curvatures
        self.whitening = whitening or self._whiten()
        self.axes = self.whitening.axes
        self.gradient = (design.columns @ self.slopes + design.penalty_curvature * h) @ self.axes

        step = -self.gradient[:, None]
        if design.inverse_penalty is None:
            step_length = column_lengths(step)
        else:
            direction = self.axes[-1][:, None]
            intercept_term = InterceptTerm(direction, h[-1], design.inverse_penalty)
            step = intercept_term.adjust(step, direction)
            step_length = intercept_term.step_length(step)
        self.newton_step = step[:, 0]
        self.gradient_norm = float(step_length[0])  # in these coordinates the two are equal

    def _whiten(self) -> Whitening:
        columns = self.design.columns
        penalty_curvature = self.design.penalty_curvature
        hessian = gram(columns, self.curvatures) + np.diag(penalty_curvature)
        axes = _inverse_cholesky_factor(hessian)
        # This bounds the condition number of the Hessian once its diagonal is scaled to 1.
        condition = float(hessian.diagonal() @ np.square(axes).sum(axis=1))
        if not condition < _MAX_CONDITION:
            raise SingularError(hessian)
        if condition > 1e5:  # the Hessian squares the condition, and a second pass undoes that
            second = gram(axes.T @ columns, self.curvatures) + gram(axes.T, penalty_curvature)
            axes = axes @ _inverse_cholesky_factor(second)
            condition = np.sqrt(condition) + len(axes)
        return Whitening(axes, hessian.diagonal(), 8 * EPS * condition)

    @cached_property
    def gradient_rounding(self) -> float:
        """An allowance for rounding in the gradient: in its sum, and in the scores."""
        whitened_squares = self.design.feature_squares @ np.square(self.axes).sum(axis=1)
        in_sum = np.sqrt(whitened_squares * (self.slopes @ self.slopes))
        in_scores = np.sqrt(self.whitening.hessian_diagonal) @ np.abs(self.h)
        return 4 * EPS * float(in_sum + in_scores)

    @cached_property
    def examples(self) -> Array:
        """The examples in whitened coordinates, as columns."""
        return np.asarray(self.axes.T @ self.design.columns)

    @cached_property
    def example_lengths(self) -> Array:
        return column_lengths(self.examples)

    @cached_property
    def score_shift(self) -> float:
        """The most that a move of length 1 shifts a score; 0 if the Hessian ignores the scores."""
        return 0.0 if self.design.loss.is_quadratic else float(self.example_lengths.max())

    @cached_property
    def penalty_share(self) -> float:
        """The largest share of the Hessian that comes from the penalty, in any direction."""
        return float(np.linalg.eigvalsh(gram(self.axes.T, self.design.penalty_curvature))[-1])

    @cached_property
    def error(self) -> float:
        """The certified distance from h to the minimiser. It is infinite unless h is near it."""
        gradient_norm = self.gradient_norm + self.gradient_rounding
        if self.design.loss.is_quadratic:
            return gradient_norm
        # No leverage is above 1, which bounds `score_shift` without a pass over the examples.
        with np.errstate(divide="ignore"):
            score_shift = 1 / np.sqrt(self.curvatures.min())
        if not gradient_norm * score_shift < 1e-6:
            score_shift = self.score_shift
        error = float(certified_distance(gradient_norm, 1.0, score_shift))
        return error if error * score_shift < 1e-3 else np.inf


def minimise(point: WhitenedProblem) -> WhitenedProblem:
    """Newton's method from this point. Where there is no minimiser, the last error is infinite."""
    design = point.design
    is_quadratic = design.loss.is_quadratic
    may_reuse_hessian = len(point.h) >= MANY_FEATURES
    shift_since_hessian = 0.0
    for _ in range(_MAX_STEPS):
        if point.gradient_norm <= point.gradient_rounding:
            break
        h, scores, shift = _damped_step(point)
        total_shift = shift_since_hessian + shift
        reuses_hessian = is_quadratic or (may_reuse_hessian and total_shift < _REUSE_SHIFT)
        following = WhitenedProblem(design, h, scores, point.whitening if reuses_hessian else None)
        if shift < 1e-3 and not following.gradient_norm < point.gradient_norm / 2:
            break  # so short a step at least halves the gradient, unless that is rounding
        point = following
        shift_since_hessian = total_shift if reuses_hessian else 0.0
    if shift_since_hessian > 0:  # the certificate needs the Hessian at this very point
        point = WhitenedProblem(design, point.h, point.scores)
    return point


def _damped_step(point: WhitenedProblem) -> tuple[Array, Array, float]:
    """The next h, its scores, and their largest shift. A long step is halved until it descends."""
    design = point.design
    move = point.axes @ point.newton_step
    h = point.h + move
    scores = h @ design.columns
    if design.loss.is_quadratic:
        return h, scores, 0.0
    shift = float(np.abs(scores - point.scores).max())
    # A short step is not tested, since the rounding of the value could hide its descent.
    if shift > _SAFE_SHIFT:
        value = design.value(point.h, point.scores)
        with np.errstate(over="ignore", invalid="ignore"):
            while _SAFE_SHIFT < shift < np.inf and not design.value(h, scores) < value:
                move = move / 2
                shift = shift / 2
                h = point.h + move
                scores = h @ design.columns
    return h, scores, shift


def _inverse_cholesky_factor(hessian: Array) -> Array:
    factor, failed = lapack.dpotrf(hessian)
    if failed or not np.isfinite(factor).all():
        raise SingularError(hessian)
    return np.asarray(lapack.dtrtri(factor)[0])
