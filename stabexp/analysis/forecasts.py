"""What the distribution itself predicts of a study. It is an approximation, and no bound."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from stabexp._types import Array, Features
from stabexp.adapters.linearised import Linearised
from stabexp.data import rows
from stabexp.data.perturbations import Remove, Replace
from stabexp.engine.plan import Cell
from stabexp.engine.seeds import stream
from stabexp.engine.source import Source
from stabexp.errors import RunError, Unsupported, one_line
from stabexp.learners import first_order
from stabexp.learners.first_order import FirstOrder, NoForecastError, Objective
from stabexp.learners.solvers.objective import dots
from stabexp.theory.losses import sigmoid_slope

_ROWS, _FEWER_ROWS = 20_000, 5000  # the second where a row costs far more: for SGD and kernels
_DRAWS = 8000  # from each law
_MOST_FEATURES = 500


class Law(NamedTuple):
    mean: float = math.nan
    rms: float = math.nan
    quantile: float = math.nan
    reason: str = ""


@dataclass
class _Population:
    """The first-order picture of one learner on one distribution. Sizes may share it."""

    model: Linearised
    features: Callable[[Features], Array]
    X: Array
    y: Array
    fit: FirstOrder
    # The squared length of each row's influence beyond the directions that `features` keeps.
    beyond: Array

    @cached_property
    def spread(self) -> Array:
        return np.asarray(self.fit.influence.T @ self.fit.influence / len(self.y))

    @cached_property
    def moments(self) -> Array:
        return np.asarray(self.X.T @ self.X / len(self.y))

    @cached_property
    def losses(self) -> tuple[Array, Array, float]:
        """Each row's loss at h, the risk's gradient, and n times the mean gap."""
        loss, scores = self.model.method.loss, self.X @ self.fit.h
        slopes = loss.slope(scores, self.y)
        gap = -slopes @ dots(self.X, self.fit.influence) / len(self.y)
        gap += 2 * self.model.method.lam * self.beyond.mean()
        return loss.value(scores, self.y), slopes @ self.X / len(self.y), float(gap)

    @cached_property
    def risk_curvature(self) -> Array:
        curvatures = self.model.method.loss.curvature(self.X @ self.fit.h, self.y)
        return np.asarray((self.X.T * curvatures) @ self.X / len(self.y))


class Forecaster:
    """Forecasts for the cells of one plan, taken learner by learner."""

    def __init__(self, delta: float, a: float) -> None:
        self.delta, self.a = delta, a
        self._last: tuple[Any, _Population] | None = None
        self._rows: tuple[Source, int, Any] | None = None

    def __call__(self, cell: Cell) -> "Forecast | Unsupported":
        """The forecast, or why there is none."""
        try:
            return Forecast(cell, self._population(cell), self.delta, self.a)
        except NoForecastError as error:
            return Unsupported(str(error))
        except (
            ValueError,
            ArithmeticError,
            RunError,
        ) as error:  # it must not cost a study's numbers
            return Unsupported(f"it could not be computed ({one_line(error, 120)})")

    def _population(self, cell: Cell) -> _Population:
        model, source = cell.learner.linearised(cell.n), cell.source
        method = model.method
        first_order.check_smooth(method.loss)
        if cell.learner.outputs > 1 or source.d > _MOST_FEATURES:
            raise NoForecastError(f"it needs one score, and at most {_MOST_FEATURES} features")
        key = (source, model, cell.name) if isinstance(method, Objective) else None
        if key and self._last and self._last[0] == key:
            return self._last[1]
        size = _ROWS if key and not model.kernel else _FEWER_ROWS
        if self._rows is None or self._rows[:2] != (source, size):
            self._rows = source, size, source.large_sample(size)
        given, y = self._rows[2][0], cell.learner.target.signed(self._rows[2][1])
        features = model.features(given)
        X, beyond = features(given), np.zeros(len(y))
        if isinstance(method, Objective):
            fit = first_order.of_minimiser(method, X, y)
        else:
            fit = first_order.of_descent(method, cell.n, X, y)
        if not np.isfinite(np.square(fit.influence).sum()):
            raise NoForecastError("the examples' influence is not finite")
        if model.kernel:  # there the penalty alone resists
            rest = np.maximum(model.kernel.own(rows.dense(given)) - dots(X, X), 0)
            beyond = rest * (method.loss.slope(X @ fit.h, y) / (2 * method.lam)) ** 2
        self._last = key, _Population(model, features, X, y, fit, beyond)
        return self._last[1]


class Forecast:
    """For one learner at one size."""

    def __init__(self, cell: Cell, population: _Population, delta: float, a: float) -> None:
        self.cell, self.population, self.delta, self.a = cell, population, delta, a
        self.rng = stream(cell.source.seed, "forecast", cell.n)
        noise = population.fit.noise
        self.covariance: Array = population.spread / cell.n + (0 if noise is None else noise)

    def law(self, quantity: str) -> Law:
        try:
            return LAWS[quantity](self)
        except NoForecastError as error:
            return Law(reason=str(error))

    @cached_property
    def _metric(self) -> Array | None:
        """The matrix that turns a change of h into a vector of the measured space, if one must."""
        norm, found = self.cell.norm, self.population
        if norm.kind == ("rkhs" if found.model.kernel else "coefficients"):
            return None
        if norm.kind != "predictions" or norm.outputs == "labels":
            raise NoForecastError("this norm is no known smooth function of the coefficients")
        if norm.points is None and norm.outputs == "scores":
            return _root(found.moments)
        Z = found.X if norm.points is None else found.features(norm.points)
        if norm.outputs == "probabilities":
            Z = Z * sigmoid_slope(Z @ found.fit.h)[:, None]
        return _root(Z.T @ Z / len(Z))

    def _of_vectors(self, vectors: Array, beyond: Array | float) -> Law:
        if self._metric is not None:
            vectors, beyond = vectors @ self._metric, 0.0
        if (q := self.cell.norm.q) == 2:
            sizes = np.sqrt(dots(vectors, vectors) + beyond)
        else:
            top = np.abs(vectors).max() or 1.0
            sizes = top * np.linalg.norm(vectors / top, q, axis=1)
        return Law(sizes.mean(), math.sqrt(np.mean(sizes**2)), np.quantile(sizes, 1 - self.delta))

    def _gaussian(self, covariance: Array) -> Array:
        return np.asarray(self.rng.standard_normal((_DRAWS, len(covariance))) @ _root(covariance).T)

    def deviation(self) -> Law:
        beyond = self.population.beyond.mean() / self.cell.n
        return self._of_vectors(self._gaussian(self.covariance), beyond)

    def distance(self) -> Law:
        n, change, found = self.cell.n, self.cell.perturbation, self.population
        if type(change) not in (Replace, Remove):
            raise NoForecastError("none is known for this perturbation")
        if found.fit.shrinking is None:
            if change._rows_lost or self.cell.norm.q != 2:
                raise NoForecastError("for SGD it is known for replacement, in a Hilbert norm")
            metric = np.eye(len(self.covariance)) if self._metric is None else self._metric
            variance = np.trace(metric.T @ self.covariance @ metric)
            rms = math.sqrt(2 * change.k * max(variance, 0) / n)
            return Law(rms=rms, reason="for SGD only the root mean square is known")
        # The rows that leave take their influence along, and any that enter bring theirs.
        signs, size = [-1] * change.k + [1] * (change.k - change._rows_lost), n - change._rows_lost
        if len(signs) > 30:
            moves, beyond = (
                self._gaussian(len(signs) * found.spread),
                len(signs) * found.beyond.mean(),
            )
        else:
            picks = self.rng.integers(len(found.y), size=(len(signs), _DRAWS))
            moves = np.zeros((_DRAWS, len(found.spread)))
            for sign, at in zip(signs, picks, strict=True):
                moves += sign * found.fit.influence[at]
            beyond = found.beyond[picks].sum(axis=0)
        moves = moves / size
        if size < n and (lam := found.model.method.lam):  # the smaller sample may have another λ
            smaller = self.cell.learner.without(n - size).linearised(size)
            moves = moves + (smaller.method.lam / lam - 1) * found.fit.shrinking
        return self._of_vectors(moves, beyond / size**2)

    def gap(self, weight: float) -> Law:
        """R − weight·R_S, which is weight·(R − R_S) − (weight − 1)·R."""
        found, n, extra = self.population, self.cell.n, weight - 1
        if self.cell.scoring.theory != found.model.method.loss:
            raise NoForecastError(
                f"it is known only in the learner's {found.model.method.loss.name} loss"
            )
        losses, gradient, gap = found.losses
        mean, variance = weight * gap / n, losses.var() / n
        if extra:
            mean -= extra * (losses.mean() + np.sum(found.risk_curvature * self.covariance) / 2)
            variance = np.var(weight * losses + extra * found.fit.influence @ gradient) / n
            if found.fit.noise is not None:
                variance += extra**2 * max(gradient @ found.fit.noise @ gradient, 0)
        quantile = mean - special.ndtri(self.delta) * math.sqrt(variance)
        return Law(mean, math.sqrt(mean**2 + variance), quantile)

    @property
    def has_ellipsoid(self) -> bool:
        """Whether the fits are coefficient vectors, so that `ellipsoid` applies."""
        return self.population.model.kernel is None

    def ellipsoid(self, fits: Array, centre: Array, axes: Array) -> dict[str, float]:
        """The class that should hold a share 1 − δ of the `fits`, and its shadow on two `axes`."""
        d, table = len(self.covariance), self.cell.source.table  # points may have a 0 more
        # A sampled population gives h* too roughly once n nears its size, so use the ball's centre.
        is_whole = table is not None and len(table) == len(self.population.y)
        h = self.population.fit.h if is_whole else centre[:d]
        values, vectors = np.linalg.eigh(self.covariance)
        kept = values > 1e-12 * max(values[-1], 1e-300)
        limit = float(special.chdtri(kept.sum(), self.delta)) if kept.any() else 0.0
        root = vectors[:, kept] * np.sqrt(values[kept])
        whitened = (fits[:, :d] - h) @ (root / values[kept])
        sums = self._gaussian(root.T @ self.population.moments @ root / self.cell.n)
        shape, offset = (
            limit * axes[:, :d] @ self.covariance @ axes[:, :d].T,
            axes[:, :d] @ (h - centre[:d]),
        )
        return {
            "held": float(np.mean(dots(whitened, whitened) <= limit)),
            "complexity": math.sqrt(limit) * float(np.sqrt(dots(sums, sums)).mean()),
            "view_x": offset[0],
            "view_y": offset[1],
            "shape_xx": shape[0, 0],
            "shape_xy": shape[0, 1],
            "shape_yy": shape[1, 1],
        }


LAWS: dict[str, Callable[[Forecast], Law]] = {
    "distance": Forecast.distance,
    "deviation": Forecast.deviation,
    "gap": lambda found: found.gap(1.0),
    "paired_gap": lambda found: Law(found.gap(1.0).mean, reason="only its mean is known"),
    "deformed_gap": lambda found: found.gap(found.a / (found.a - 1)),
}


def rows_of(found: Forecast | Unsupported) -> list[dict[str, Any]]:
    laws = {
        q: Law(reason=found.reason) if isinstance(found, Unsupported) else found.law(q)
        for q in LAWS
    }
    return [{"quantity": quantity, **law._asdict()} for quantity, law in laws.items()]


def _root(covariance: Array) -> Array:
    """R with R·Rᵀ = covariance."""
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))
