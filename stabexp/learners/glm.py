"""The minimiser of a generalised linear model, and those of its neighbouring samples."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from stabexp._types import Array
from stabexp.errors import InputError
from stabexp.learners.solvers.basin import Basin, SingularError, WeightedSum, settle, sizes
from stabexp.learners.solvers.nearby import Edits, Nearby
from stabexp.learners.solvers.objective import EPS
from stabexp.learners.solvers.swaps import blocks
from stabexp.theory.losses import Loss, Poisson

_RELATIVE_ERROR = 1e-5  # of a move, in the Hessian's norm; the measured norm may ask for less


class NoMinimiserError(InputError):
    """There is none, or more than one."""


@dataclass(frozen=True)
class Glm:
    """Σ weight·loss(⟨β, z⟩ + b, y) + penalty·‖β‖²/2 + intercept_penalty·b²/2.

    z is x, less the sample's mean if it `centres`, and over its standard deviation if it `scales`.
    """

    loss: Loss
    penalty: float
    intercept_penalty: float  # infinite if there is no intercept
    per_weight: bool = False  # the penalty is multiplied by the sum of the weights
    centres: bool = False
    scales: bool = False
    idle: tuple[int, ...] = ()  # columns that get no coefficient


class Entering(NamedTuple):
    """The new rows of each change."""

    X: Array
    y: Array
    weights: Array


class Minimum:
    """`coef` ends with the intercept, and is off by `axes` times a vector of length `error`."""

    def __init__(
        self, glm: Glm, X: Array, y: Array, weights: Array | None, names: list[str]
    ) -> None:
        self.glm, self.n, d = glm, len(y), X.shape[1]
        self.weights = np.ones(len(y)) if weights is None else weights
        self.kept = np.delete(np.arange(d), glm.idle)
        # A free intercept takes up any shift of the columns, and centred ones lose fewer digits.
        is_centred = glm.centres or not glm.intercept_penalty
        self.has_one = is_centred or glm.intercept_penalty < math.inf
        k = len(self.kept)
        columns = np.empty((k + self.has_one, len(y)))
        columns[:k], columns[k:] = (X[:, self.kept] if glm.idle else X).T, 1
        self.centre = self.mean = np.zeros(k)
        if is_centred or glm.scales:
            self._describe(columns[:k], is_centred)
        self.lift = np.zeros((d + 1, len(columns)))  # from these coordinates to the user's
        self.lift[self.kept, np.arange(k)], self.lift[d] = (
            1,
            np.append(-self.centre, [1] * self.has_one),
        )
        self.origin = X[0].copy()  # an idle column is constant, or has no coefficient
        self.origin[self.kept] = self.centre
        self.basin = self._solve(self._problem(columns, y), [names[j] for j in self.kept])
        self.coef, self.error = self.lift @ self.basin.h, self.basin.error
        self.axes = self.lift @ self.basin.axes

    def _describe(self, columns: Array, is_centred: bool) -> None:
        """Centre them in place if so. `mean` is what is left of their means."""
        mean = columns.mean(axis=1)
        self.is_constant = columns.min(axis=1) == columns.max(axis=1)
        mean[self.is_constant] = columns[self.is_constant, 0]
        centred = np.subtract(columns, mean[:, None], out=columns if is_centred else None)
        self.centre, self.mean = (mean, 0 * mean) if is_centred else (0 * mean, mean)
        if self.glm.scales:
            self.variance = np.einsum("ji,ji->j", centred, centred) / self.n
            # scikit-learn leaves a column as it is if it varies by rounding alone.
            self.is_constant |= self.variance <= (self.n * mean * EPS) ** 2

    def _problem(self, columns: Array, y: Array) -> WeightedSum:
        glm, penalty, give = self.glm, np.zeros(len(columns)), None
        total = self.weights.sum()
        if not total > 0:
            raise NoMinimiserError("Every weight of the sample is 0. Give more rows a weight.")
        penalty[: len(self.kept)] = glm.penalty * (total if glm.per_weight else 1)
        if glm.scales:
            penalty[: len(self.kept)] *= np.where(self.is_constant, 1, self.variance)
        if glm.centres and glm.intercept_penalty:  # each neighbour's own centre moves its intercept
            give = 1 / glm.intercept_penalty
        elif self.has_one:
            penalty[-1] = glm.intercept_penalty
        return WeightedSum(columns, y, self.weights, glm.loss, penalty, give)

    def _solve(self, problem: WeightedSum, names: list[str]) -> Basin:
        start = np.zeros(len(problem.columns))
        mean = problem.y @ self.weights / self.weights.sum()
        if isinstance(problem.loss, Poisson) and mean > 0 and not self.glm.intercept_penalty:
            start[-1] = math.log(mean)
        with np.errstate(all="ignore"):
            try:
                first = Basin(problem, start)
            except SingularError as error:
                if self.glm.penalty:
                    raise NoMinimiserError(self._unbounded(problem)) from None
                raise NoMinimiserError(
                    _collinear(error.hessian, [*names, "the intercept"])
                ) from None
            try:
                if (basin := settle(first)).error * basin.reach < 1e-3:
                    return basin
            except SingularError:
                pass
        raise NoMinimiserError(self._unbounded(problem))

    def _unbounded(self, problem: WeightedSum) -> str:
        seen = np.unique(problem.y[self.weights > 0])
        if (
            len(seen) == 1
            and not self.glm.intercept_penalty
            and (problem.loss.margin or not seen[0])
        ):
            return (
                "There is no minimiser: all targets are the same, so the intercept grows without "
                "limit. Use a larger sample."
            )
        if self.glm.penalty or not np.isfinite(problem.columns).all():
            return "No minimiser could be certified. Scale the columns, or raise the penalty."
        what = "classes are" if problem.loss.margin else "zero counts are"
        return (
            f"There is no minimiser: the {what} separable, at least in some rows such as a "
            "category with one outcome, so coefficients grow without limit. Add a penalty."
        )

    def offset(self, coef: Array) -> float:
        """How far other coefficients lie, over the size of the effects or of their noise."""
        basin, k = self.basin, len(self.kept)
        slopes = coef[self.kept]
        other = np.append(slopes, [coef[-1] + coef[:-1] @ self.origin] * self.has_one)
        effects = np.append(basin.h[:k], [0] * self.has_one)
        away, size = sizes(solve_triangular(basin.axes, np.array([other - basin.h, effects]).T))
        return float(
            away / max(size, np.linalg.norm(basin.rows * basin.slopes), 1e6 * self.error, 1e-300)
        )

    def influences(self) -> Array:
        """Each row's gradient times the inverse Hessian: the root of the sandwich."""
        return np.asarray((self.axes @ (self.basin.rows * self.basin.slopes)).T)

    @cached_property
    def _nearby(self) -> Nearby:
        return Nearby(self.basin)

    def neighbours(
        self, leaving: Array, entering: Entering | None, goals: Array | None = None
    ) -> tuple[Array, Array]:
        """The coefficients after each change, and their errors, which are at most any `goals`."""
        coef, errors = np.empty((len(leaving), len(self.coef))), np.empty(len(leaving))
        share = _RELATIVE_ERROR if self.basin.bends else 1e-10  # there each digit is cheap
        width = leaving.shape[1] * (2 if entering else 1)
        for part in blocks(
            np.arange(len(leaving)),
            len(self.coef) * max(width, len(self.coef) * (width > 8)),
            2**15,
        ):
            some = slice(part[0], part[-1] + 1)

            def allowed(moves: Array, which: Array, part: Array = part) -> Array:
                return share * sizes(moves) if goals is None else goals[part[which]]

            edits, is_usable = self._edits(
                leaving[some].T, entering and Entering(*(v[some] for v in entering))
            )
            moves, found = self._nearby.solve(edits, allowed, len(leaving))
            errors[some] = np.where(is_usable, found, np.inf)
            moves[:, ~np.isfinite(errors[some])] = 0
            np.add(moves.T @ self.axes.T, self.coef, out=coef[some])
        return coef, errors

    def _edits(self, at: Array, entering: Entering | None) -> tuple[Edits, Array | bool]:
        basin, glm, k = self.basin, self.glm, len(self.kept)
        problem = basin.problem
        raw = problem.columns.take(at, axis=1).swapaxes(0, 1)
        scores, y, weights, signs = (
            basin.scores[at],
            problem.y[at],
            -self.weights[at],
            -np.ones(len(at)),
        )
        if entering:
            new = np.ones(raw.shape)
            new[:, :k] = entering.X[..., self.kept].transpose(1, 2, 0) - self.centre[:, None]
            raw, signs = np.concatenate([new, raw]), np.append(-signs, signs)
            scores, y = np.vstack([basin.h @ new, scores]), np.vstack([entering.y.T, y])
            weights = np.vstack([entering.weights.T, weights])
        factor: Array = (
            1 + weights.sum(axis=0) / self.weights.sum() if glm.per_weight else np.ones(1)
        )
        tie, is_usable = None, factor > 1e-6
        if glm.scales or problem.give is not None:
            count, off = self.n + signs.sum(), raw[:, :k] - self.mean[:, None]
            shift = np.tensordot(signs, off, 1) / count
            if problem.give is not None:
                tie = np.vstack([shift, np.ones(at.shape[1])])
            if glm.scales:
                squares = self.n * self.variance[:, None] + np.tensordot(signs, off * off, 1)
                variance, constant = squares / count - shift**2, self.is_constant[:, None]
                ratio = variance / np.where(constant, 1, self.variance[:, None])
                # Where a column turns constant, or stops being so, the scaler changes its rule.
                is_usable = is_usable & np.where(constant, variance == 0, ratio > 1e-6).all(axis=0)
                factor = factor * np.where(constant, 1, ratio)
        penalty = None
        if glm.penalty and (glm.scales or glm.per_weight):
            penalty = np.zeros(raw.shape[1:])
            penalty[:k] = problem.penalty[:k, None] * (factor - 1)
        return Edits(basin.axes.T @ raw, scores, y, weights, penalty, tie), is_usable


def _collinear(hessian: Array, names: list[str]) -> str:
    scale = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1))
    if not np.isfinite(hessian).all():
        return "No minimiser could be computed, since the values overflow. Scale the columns."
    weakest = np.abs(np.linalg.eigh(hessian / np.outer(scale, scale))[1][:, 0])
    involved = [repr(names[j][:40]) for j in np.argsort(-weakest)[:3] if weakest[j] > 1e-4]
    fault = "are collinear" if involved[1:] else "is constant"
    return (
        f"There is no single minimiser: {', '.join(involved)} {fault} in the sample. Drop a "
        "column, or add a penalty."
    )
