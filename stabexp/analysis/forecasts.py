"""What the distribution itself predicts of a study, through the learner's influence function.

A forecast is a first-order approximation, and no bound.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from stabexp._types import Array, Features, Sample
from stabexp.data import rows
from stabexp.data.perturbations import Remove, Replace
from stabexp.engine.plan import Cell
from stabexp.engine.seeds import stream
from stabexp.engine.source import Source
from stabexp.errors import RunError, Unsupported, one_line
from stabexp.learners import first_order, sgd_first_order
from stabexp.learners.first_order import FirstOrder, NoForecastError
from stabexp.learners.solvers.arrays import dots
from stabexp.theory.kernels import Kernel
from stabexp.theory.losses import sigmoid_slope
from stabexp.theory.objective import Objective
from stabexp.theory.sgd import Descent

_POPULATION_ROWS = 20_000
_COSTLY_POPULATION_ROWS = 5000  # for SGD and kernels, where a row costs far more
_DRAWS = 8000  # from each forecast distribution
_MAX_FEATURES = 500
_MAX_SUMMED_ROWS = 30  # the summed influence of more rows than this counts as Gaussian


class Law(NamedTuple):
    """The forecast distribution of one quantity. `reason` says why any of it is missing."""

    mean: float = math.nan
    rms: float = math.nan
    quantile: float = math.nan
    reason: str = ""


class _Risk(NamedTuple):
    losses: Array  # each row's loss at the population's fit
    gradient: Array
    scaled_gap: float  # n times the mean generalisation gap


@dataclass
class _Population:
    """The influence function of one learner on one distribution. Several sizes may share it."""

    method: Objective | Descent
    to_features: Callable[[Features], Array]
    X: Array  # in those features
    y: Array
    fit: FirstOrder
    # The squared length of each row's influence outside the kernel's directions that X keeps.
    truncated: Array

    @property
    def kernel(self) -> Kernel | None:
        return _kernel_of(self.method)

    @cached_property
    def influence_covariance(self) -> Array:
        return np.asarray(self.fit.influence.T @ self.fit.influence / len(self.y))

    @cached_property
    def second_moments(self) -> Array:
        return np.asarray(self.X.T @ self.X / len(self.y))

    @cached_property
    def risk(self) -> _Risk:
        loss = self.method.loss
        scores = self.X @ self.fit.h
        slopes = loss.slope(scores, self.y)
        scaled_gap = -slopes @ dots(self.X, self.fit.influence) / len(self.y)
        scaled_gap += 2 * self.method.lam * self.truncated.mean()
        return _Risk(loss.value(scores, self.y), slopes @ self.X / len(self.y), float(scaled_gap))

    @cached_property
    def risk_hessian(self) -> Array:
        curvatures = self.method.loss.curvature(self.X @ self.fit.h, self.y)
        return np.asarray((self.X.T * curvatures) @ self.X / len(self.y))


class Forecaster:
    """Makes the forecasts for the cells of one plan. Consecutive cells share what they can."""

    def __init__(self, delta: float, a: float) -> None:
        self.delta = delta
        self.a = a
        self._last_population: tuple[tuple[Source, Objective, str], _Population] | None = None
        self._last_rows: tuple[tuple[Source, int], Sample] | None = None

    def __call__(self, cell: Cell) -> "Forecast | Unsupported":
        try:
            return Forecast(cell, self._population(cell), self.delta, self.a)
        except NoForecastError as error:
            return Unsupported(str(error))
        except (ValueError, ArithmeticError, RunError) as error:
            # A forecast that fails must not cost the study its measurements.
            return Unsupported(f"it could not be computed ({one_line(error, 120)})")

    def _population(self, cell: Cell) -> _Population:
        method = cell.learner.training_method(cell.n)
        if isinstance(method, Unsupported):
            raise NoForecastError(method.reason)
        first_order.check_smooth(method.loss)
        if cell.learner.outputs > 1 or cell.source.d > _MAX_FEATURES:
            raise NoForecastError(f"it needs one score, and at most {_MAX_FEATURES} features")
        if isinstance(method, Descent):
            return self._linearise(cell, method, _COSTLY_POPULATION_ROWS)
        first_order.check_objective(method)
        key = (cell.source, method, cell.name)
        if self._last_population is None or self._last_population[0] != key:
            size = _COSTLY_POPULATION_ROWS if method.features.kernel else _POPULATION_ROWS
            self._last_population = key, self._linearise(cell, method, size)
        return self._last_population[1]

    def _linearise(self, cell: Cell, method: Objective | Descent, size: int) -> _Population:
        key = (cell.source, size)
        if self._last_rows is None or self._last_rows[0] != key:
            self._last_rows = key, cell.source.large_sample(size)
        features, labels = self._last_rows[1]
        y = cell.learner.target.signed(labels)

        to_features: Callable[[Features], Array] = rows.dense
        if isinstance(method, Objective):
            fit, to_features = first_order.of_minimiser(method, features, y)
        else:
            fit = sgd_first_order.of_descent(method, cell.n, rows.dense(features), y)
        if not np.isfinite(np.square(fit.influence).sum()):
            raise NoForecastError("the examples' influence is not finite")

        X = to_features(features)
        truncated = np.zeros(len(y))
        kernel = _kernel_of(method)
        if kernel is not None:  # outside the kept directions, the penalty alone resists a row
            squares_outside = np.maximum(kernel.diagonal(rows.dense(features)) - dots(X, X), 0)
            truncated = squares_outside * (method.loss.slope(X @ fit.h, y) / (2 * method.lam)) ** 2
        return _Population(method, to_features, X, y, fit, truncated)


class Forecast:
    """The forecast for one learner at one size. `covariance` is that of h_S."""

    def __init__(self, cell: Cell, population: _Population, delta: float, a: float) -> None:
        self.cell = cell
        self.population = population
        self.delta = delta
        self.a = a
        self.rng = stream(cell.source.seed, "forecast", cell.n)
        self.covariance: Array = population.influence_covariance / cell.n
        if population.fit.noise is not None:
            self.covariance = self.covariance + population.fit.noise

    def law(self, quantity: str) -> Law:
        try:
            return LAWS[quantity](self)
        except NoForecastError as error:
            return Law(reason=str(error))

    def deviation(self) -> Law:
        truncated = self.population.truncated.mean() / self.cell.n
        return self._law_of_norms(self._gaussian_draws(self.covariance), truncated)

    def distance(self) -> Law:
        population = self.population
        perturbation = self.cell.perturbation
        if type(perturbation) not in (Replace, Remove):
            raise NoForecastError("none is known for this perturbation")
        if population.fit.shrinkage is None:
            return self._sgd_distance()

        # The rows that leave take their influence along, and any that enter bring theirs.
        n = self.cell.n
        new_n = n - perturbation._rows_removed
        entering = perturbation.k - perturbation._rows_removed
        signs = [-1] * perturbation.k + [1] * entering
        if len(signs) > _MAX_SUMMED_ROWS:
            moves = self._gaussian_draws(len(signs) * population.influence_covariance)
            truncated = len(signs) * population.truncated.mean()
        else:
            picks = self.rng.integers(len(population.y), size=(len(signs), _DRAWS))
            moves = np.zeros((_DRAWS, len(self.covariance)))
            for sign, picked in zip(signs, picks, strict=True):
                moves += sign * population.fit.influence[picked]
            truncated = population.truncated[picks].sum(axis=0)
        moves = moves / new_n

        lam = population.method.lam
        if new_n < n and lam:  # the smaller sample may have another λ
            smaller = self.cell.learner.without(n - new_n).training_method(new_n)
            if isinstance(smaller, Unsupported):
                raise NoForecastError(smaller.reason)
            moves = moves + (smaller.lam / lam - 1) * population.fit.shrinkage
        return self._law_of_norms(moves, truncated / new_n**2)

    def gap(self, weight: float) -> Law:
        """The normal law of R − weight·R_S, which is weight·(R − R_S) − (weight − 1)·R."""
        population = self.population
        loss = population.method.loss
        if self.cell.scoring.theory != loss:
            raise NoForecastError(f"it is known only in the learner's {loss.name} loss")
        n = self.cell.n
        losses, gradient, scaled_gap = population.risk
        mean = weight * scaled_gap / n
        variance = losses.var() / n
        extra = weight - 1
        if extra:
            mean_risk = losses.mean() + np.sum(population.risk_hessian * self.covariance) / 2
            mean -= extra * mean_risk
            variance = np.var(weight * losses + extra * population.fit.influence @ gradient) / n
            if population.fit.noise is not None:
                variance += extra**2 * max(gradient @ population.fit.noise @ gradient, 0)
        quantile = mean - special.ndtri(self.delta) * math.sqrt(variance)
        return Law(mean, math.sqrt(mean**2 + variance), quantile)

    @property
    def has_ellipsoid(self) -> bool:
        """Whether the fits are coefficient vectors, so that `ellipsoid` applies."""
        return self.population.kernel is None

    def ellipsoid(self, fits: Array, centre: Array, axes: Array) -> dict[str, float]:
        """The ellipsoid that should hold a share 1 − δ of the `fits`, as a row of `ellipsoids`.

        That is the share that it does hold, its Rademacher complexity, and its projection on the
        two `axes` around the `centre`. The points may have one coordinate more than h, which is 0.
        """
        d = len(self.covariance)
        table = self.cell.source.table
        # A sampled population gives h* too roughly once n nears its size, so use the ball's centre.
        is_whole_population = table is not None and len(table) == len(self.population.y)
        h = self.population.fit.h if is_whole_population else centre[:d]

        variances, directions = np.linalg.eigh(self.covariance)
        kept = variances > 1e-12 * max(variances[-1], 1e-300)
        squared_radius = float(special.chdtri(kept.sum(), self.delta)) if kept.any() else 0.0
        root = directions[:, kept] * np.sqrt(variances[kept])
        whitened = (fits[:, :d] - h) @ (root / variances[kept])
        signed_sums = self._gaussian_draws(
            root.T @ self.population.second_moments @ root / self.cell.n
        )
        mean_signed_sum = float(np.sqrt(dots(signed_sums, signed_sums)).mean())
        shape = squared_radius * axes[:, :d] @ self.covariance @ axes[:, :d].T
        offset = axes[:, :d] @ (h - centre[:d])
        return {
            "held": float(np.mean(dots(whitened, whitened) <= squared_radius)),
            "complexity": math.sqrt(squared_radius) * mean_signed_sum,
            "view_x": offset[0],
            "view_y": offset[1],
            "shape_xx": shape[0, 0],
            "shape_xy": shape[0, 1],
            "shape_yy": shape[1, 1],
        }

    def _sgd_distance(self) -> Law:
        perturbation = self.cell.perturbation
        if perturbation._rows_removed or self.cell.norm.q != 2:
            raise NoForecastError("for SGD it is known for replacement, in a Hilbert norm")
        metric = np.eye(len(self.covariance)) if self._metric is None else self._metric
        variance = np.trace(metric.T @ self.covariance @ metric)
        rms = math.sqrt(2 * perturbation.k * max(variance, 0) / self.cell.n)
        return Law(rms=rms, reason="for SGD only the root mean square is known")

    @cached_property
    def _metric(self) -> Array | None:
        """The matrix that takes a change of h into the measured space; None if that is h's own."""
        norm = self.cell.norm
        population = self.population
        if norm.kind == ("rkhs" if population.kernel else "coefficients"):
            return None
        if norm.kind != "predictions" or norm.outputs == "labels":
            raise NoForecastError("this norm is no known smooth function of the coefficients")
        if norm.points is None and norm.outputs == "scores":
            return _square_root(population.second_moments)
        Z = population.X if norm.points is None else population.to_features(norm.points)
        if norm.outputs == "probabilities":
            Z = Z * sigmoid_slope(Z @ population.fit.h)[:, None]
        return _square_root(Z.T @ Z / len(Z))

    def _law_of_norms(self, moves: Array, truncated: Array | float) -> Law:
        """The law of the norms of these moves (draws, d), whose squares lack `truncated`."""
        if self._metric is not None:
            moves = moves @ self._metric
            truncated = 0.0
        q = self.cell.norm.q
        if q == 2:
            norms = np.sqrt(dots(moves, moves) + truncated)
        else:
            largest = np.abs(moves).max() or 1.0  # a large power of a small move would underflow
            norms = largest * np.linalg.norm(moves / largest, q, axis=1)
        return Law(norms.mean(), math.sqrt(np.mean(norms**2)), np.quantile(norms, 1 - self.delta))

    def _gaussian_draws(self, covariance: Array) -> Array:
        standard = self.rng.standard_normal((_DRAWS, len(covariance)))
        return np.asarray(standard @ _square_root(covariance).T)


LAWS: dict[str, Callable[[Forecast], Law]] = {
    "distance": Forecast.distance,
    "deviation": Forecast.deviation,
    "gap": lambda forecast: forecast.gap(1.0),
    "paired_gap": lambda forecast: Law(forecast.gap(1.0).mean, reason="only its mean is known"),
    "deformed_gap": lambda forecast: forecast.gap(forecast.a / (forecast.a - 1)),
}


def rows_of(forecast: Forecast | Unsupported) -> list[dict[str, float | str]]:
    """The rows of the table `forecast` for one cell."""
    table = []
    for quantity in LAWS:
        if isinstance(forecast, Unsupported):
            law = Law(reason=forecast.reason)
        else:
            law = forecast.law(quantity)
        table.append({"quantity": quantity, **law._asdict()})
    return table


def _kernel_of(method: Objective | Descent) -> Kernel | None:
    return method.features.kernel if isinstance(method, Objective) else None


def _square_root(covariance: Array) -> Array:
    """R with R·Rᵀ = covariance."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return np.asarray(eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))
