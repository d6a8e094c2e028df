"""A weighted sum of smooth losses near a point, in coordinates that make its Hessian the identity.

The losses have |ℓ‴| ≤ ℓ″. So a move that shifts no score by more than m changes the Hessian by at
most a factor e^m, and a small gradient proves a minimiser nearby, with no help from a penalty.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from stabexp._types import Array
from stabexp.learners.solvers.objective import EPS
from stabexp.theory.losses import Loss


class SingularError(ValueError):
    """The `hessian` has no inverse."""

    def __init__(self, hessian: Array) -> None:
        self.hessian = hessian


@dataclass(frozen=True)
class WeightedSum:
    """Σ weight·loss(⟨h, x⟩, y) + Σ penalty_j·h_j²/2, with one x in each of the `columns`.

    With a `give`, h_last²/(2·give) is added, apart from the Hessian; at 0 that holds h_last at 0.
    """

    columns: Array
    y: Array
    weights: Array | float
    loss: Loss
    penalty: Array
    give: float | None = None

    def value(self, h: Array) -> float:
        tie = h[-1] ** 2 / (2 * self.give) if self.give else 0.0
        losses = self.weights * self.loss.value(h @ self.columns, self.y)
        return float(losses.sum() + self.penalty @ h**2 / 2 + tie)


def sizes(vectors: Array) -> Array:
    """The length of each column."""
    return np.asarray(np.sqrt(inner(vectors, vectors)))


def inner(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("...jk,jk->...k", a, b))


def gram(columns: Array, weights: Array) -> Array:
    """Σ weight·x·xᵀ for weights of at least 0, as a symmetric product, which is faster."""
    scaled = columns * np.sqrt(weights)
    return np.asarray(scaled @ scaled.T)


def _whitening(hessian: Array) -> Array:
    root, failed = lapack.dpotrf(hessian)
    if failed or not np.isfinite(root).all():
        raise SingularError(hessian)
    return np.asarray(lapack.dtrtri(root)[0])


def tied(step: Array, solved: Array, along: Array, value: Array | float, give: float) -> Array:
    """A Newton step once value²/(2·give) counts too, where a move c adds ⟨along, c⟩ to `value`."""
    return np.asarray(step - solved * (inner(along, step) + value) / (give + inner(along, solved)))


def tied_size(step: Array, along: Array, give: float) -> Array:
    """The length of such a step in the whole Hessian's norm, which is that of the gradient."""
    return np.asarray(np.sqrt(inner(step, step) + (inner(along, step) ** 2 / give if give else 0)))


def certified(gradient: Array, convexity: Array | float, reach: Array | float) -> Array:
    """How far the minimiser can be, if a unit move shifts a score by at most `reach`.

    Along a move of length e the slope grows by at least convexity·(1 − exp(−reach·e))/reach.
    """
    with np.errstate(all="ignore"):
        plain = gradient / convexity
        # −log(1 − t)/t ≤ 1/(1 − t)
        return np.where((convexity > 0) & (reach * plain < 1), plain / (1 - reach * plain), np.inf)


class Basin:
    """h + axes·c is the point with the coordinates c."""

    def __init__(self, problem: WeightedSum, h: Array, same_hessian: "Basin | None" = None) -> None:
        self.problem, self.h, Z = problem, h, problem.columns
        self.scores = h @ Z
        slopes, curvatures = problem.loss.derivatives(self.scores, problem.y)
        self.slopes, self.curvatures = problem.weights * slopes, problem.weights * curvatures
        self.frame: tuple[Array, Array, float] = (
            same_hessian.frame if same_hessian else self._frame()
        )
        self.axes, self.diagonal, self.slack = self.frame
        self.gradient = (Z @ self.slopes + problem.penalty * h) @ self.axes
        self.step = -self.gradient[:, None]
        if problem.give is None:
            self.defect = float(sizes(self.step)[0])
        else:
            along = self.axes[-1][:, None]
            self.step = tied(self.step, along, along, h[-1], problem.give)
            self.defect = float(tied_size(self.step, along, problem.give)[0])

    def _frame(self) -> tuple[Array, Array, float]:
        """The axes, the Hessian's diagonal, and how far rounding leaves it from the identity."""
        Z, penalty = self.problem.columns, self.problem.penalty
        hessian = gram(Z, self.curvatures) + np.diag(penalty)
        axes = _whitening(hessian)
        condition = float(hessian.diagonal() @ np.square(axes).sum(axis=1))
        if not condition < 1e14:
            raise SingularError(hessian)
        if condition > 1e5:  # the Hessian squares the condition, and a second pass undoes that
            axes = axes @ _whitening(gram(axes.T @ Z, self.curvatures) + gram(axes.T, penalty))
            condition = np.sqrt(condition) + len(axes)
        return axes, hessian.diagonal(), 8 * EPS * condition

    @cached_property
    def rounding(self) -> float:
        """An allowance for that in the gradient: from its sum, and from the scores."""
        Z = self.problem.columns
        of_sum = np.einsum("ji,ji->j", Z, Z) @ np.square(self.axes).sum(axis=1)
        return (
            4
            * EPS
            * float(
                np.sqrt(of_sum * (self.slopes @ self.slopes))
                + np.sqrt(self.diagonal) @ np.abs(self.h)
            )
        )

    @cached_property
    def rows(self) -> Array:
        """The examples in these coordinates, as columns."""
        return np.asarray(self.axes.T @ self.problem.columns)

    @cached_property
    def lengths(self) -> Array:
        return sizes(self.rows)

    @cached_property
    def bends(self) -> tuple[Array, Array, Array] | None:
        return self.problem.loss.bends(self.scores)

    @cached_property
    def reach(self) -> float:
        """The most that a unit move shifts a score; 0 if the Hessian does not depend on them."""
        return 0.0 if self.bends is None else float(self.lengths.max())

    @cached_property
    def penalty_share(self) -> float:
        """The most that the penalty gives of the Hessian, in any direction."""
        return float(np.linalg.eigvalsh(gram(self.axes.T, self.problem.penalty))[-1])

    @property
    def error(self) -> float:
        return float(certified(np.array(self.defect + self.rounding), 1.0, self.reach))


def settle(basin: Basin) -> Basin:
    """Newton's method from there. Where there is no minimiser, the last `error` is infinite."""
    problem, is_quadratic = basin.problem, basin.bends is None
    for _ in range(100):
        if basin.defect <= basin.rounding:
            break
        move = basin.axes @ basin.step[:, 0]
        shift = 0.0 if is_quadratic else np.abs(move @ problem.columns).max()
        if shift > 0.5:  # a shorter step is sure to descend, and the value's rounding could hide it
            value = problem.value(basin.h)
            with np.errstate(over="ignore", invalid="ignore"):
                while shift > 0.5 and not problem.value(basin.h + move) < value:
                    move, shift = move / 2, shift / 2
        then = Basin(problem, basin.h + move, basin if is_quadratic else None)
        if shift < 1e-3 and not then.defect < basin.defect / 2:
            break
        basin = then
    return basin
