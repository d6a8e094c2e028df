"""What the distribution itself predicts of a study, through the learner's influence function.

A forecast is a first-order approximation, and no bound.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from stabexp._types import Array, Sample
from stabexp.analysis.population import Population, of_descent, of_objective
from stabexp.analysis.solver_check import SolverMoves, solver_moves
from stabexp.data.perturbations import Remove, Replace
from stabexp.engine.plan import Cell
from stabexp.engine.seeds import stream
from stabexp.engine.source import Source
from stabexp.errors import RunError, Unsupported, one_line
from stabexp.learners import first_order
from stabexp.learners.arrays import dots, lengths
from stabexp.learners.first_order import LANDMARKS, NoForecastError
from stabexp.theory.losses import sigmoid_slope
from stabexp.theory.objective import Objective
from stabexp.theory.sgd import Descent

_POPULATION_ROWS = 20_000
_COSTLY_POPULATION_ROWS = 5000  # for SGD and kernels, where a row costs far more
_DRAWS = 8000  # from each forecast distribution
_MAX_FEATURES = 500
_MAX_SUMMED_ROWS = 30  # the summed influence of more rows than this counts as Gaussian

UNRELIABLE = "unreliable: "  # opens the reason of a forecast whose assumptions fail
_NORM_QUANTITIES = ("distance", "deviation")
# At these mean leverages the distance is forecast some 15% too low. The limit is lower for a loss
# whose curvature changes as the fit follows a row.
_LARGE_LEVERAGE_IF_QUADRATIC = 0.15
_LARGE_LEVERAGE = 0.1
_LARGE_TRUNCATION = 0.3  # the relative change of a mean square, with half the kernel's directions
_LARGE_SOLVER_ERROR = 0.25  # as a share of how far the exact minimiser moves
_ROUNDING = 1e-9  # as a share of the fit's norm


class Law(NamedTuple):
    """The forecast distribution of one quantity. `reason` says what is missing or in doubt."""

    mean: float = math.nan
    rms: float = math.nan
    quantile: float = math.nan
    reason: str = ""


class Forecaster:
    """Makes the forecasts for the cells of one plan. Consecutive cells share what they can."""

    def __init__(self, delta: float, a: float) -> None:
        self.delta = delta
        self.a = a
        self._last_population: tuple[tuple[Source, Objective, str], Population] | None = None
        self._last_rows: tuple[tuple[Source, int], Sample] | None = None

    def __call__(self, cell: Cell) -> "Forecast | Unsupported":
        try:
            return Forecast(cell, self._population(cell), self.delta, self.a)
        except NoForecastError as error:
            return Unsupported(str(error))
        except (ValueError, ArithmeticError, RunError) as error:
            # A forecast that fails must not cost the study its measurements.
            return Unsupported(f"it could not be computed ({one_line(error, 120)})")

    def _population(self, cell: Cell) -> Population:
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

    def _linearise(self, cell: Cell, method: Objective | Descent, size: int) -> Population:
        key = (cell.source, size)
        if self._last_rows is None or self._last_rows[0] != key:
            self._last_rows = key, cell.source.large_sample(size)
        X, labels = self._last_rows[1]
        y = cell.learner.target.signed(labels)
        if isinstance(method, Objective):
            return of_objective(method, X, y)
        return of_descent(method, cell.n, X, y)


class Forecast:
    """The forecast for one learner at one size. `covariance` is that of h_S."""

    def __init__(self, cell: Cell, population: Population, delta: float, a: float) -> None:
        self.cell = cell
        self.population = population
        self.delta = delta
        self.a = a
        self.rng = stream(cell.source.seed, "forecast", cell.n)
        self.covariance: Array = population.influence_covariance / cell.n
        if population.fit.noise is not None:
            self.covariance = self.covariance + population.fit.noise

    def law(self, quantity: str) -> Law:
        """The forecast of a quantity. One that is in doubt keeps its numbers, and gets a reason."""
        try:
            law = LAWS[quantity](self)
            doubt = self._doubt(quantity)
        except NoForecastError as error:
            return Law(reason=str(error))
        if doubt is None:
            return law
        reasons = [f"{UNRELIABLE}{doubt.reason}", law.reason]
        return law._replace(reason="; ".join(reason for reason in reasons if reason))

    def deviation(self) -> Law:
        truncated = self.population.truncated.mean() / self.cell.n
        return self._law_of_norms(_gaussian_draws(self.covariance, self.rng), truncated)

    def distance(self) -> Law:
        perturbation = self.cell.perturbation
        if type(perturbation) not in (Replace, Remove):
            raise NoForecastError("none is known for this perturbation")
        if isinstance(self.population.method, Descent):
            return self._sgd_distance()

        # The rows that leave take their influence along, and any that enter bring theirs.
        n = self.cell.n
        entering = perturbation.k - perturbation._rows_removed
        moves, truncated = self._summed_influence([-1] * perturbation.k + [1] * entering)
        moves = moves / n
        truncated = truncated / n**2
        if perturbation._rows_removed:
            of_remaining, truncated_of_remaining = self._move_from_remaining_rows()
            moves = moves + of_remaining
            truncated = truncated + truncated_of_remaining
        return self._law_of_norms(moves, truncated)

    def _summed_influence(self, signs: list[int]) -> tuple[Array, Array | float]:
        """Draws of a signed sum of random rows' influence, and its truncated squared length."""
        population = self.population
        if len(signs) > _MAX_SUMMED_ROWS:
            sums = _gaussian_draws(len(signs) * population.influence_covariance, self.rng)
            return sums, len(signs) * population.truncated.mean()
        picks = self.rng.integers(len(population.y), size=(len(signs), _DRAWS))
        sums = np.zeros((_DRAWS, len(self.covariance)))
        for sign, picked in zip(signs, picks, strict=True):
            sums += sign * population.fit.influence[picked]
        return sums, population.truncated[picks].sum(axis=0)

    def _move_from_remaining_rows(self) -> tuple[Array, float]:
        """The rest of a removal's move, and its truncated squared length.

        Each remaining row now weighs 1/(n − k), not 1/n. The smaller sample may also have
        another λ, and with it another centre and another influence function.
        """
        n = self.cell.n
        remaining = n - self.cell.perturbation.k
        smaller = self.cell.learner.without(n - remaining).training_method(remaining)
        if isinstance(smaller, Unsupported):
            raise NoForecastError(smaller.reason)
        before = self.population
        after = before.with_lam(smaller.lam)
        changes = after.fit.influence / remaining - before.fit.influence / n
        covariance = remaining * changes.T @ changes / len(changes)
        rng = stream(self.cell.source.seed, "forecast_of_remaining", n)
        moves = after.fit.h - before.fit.h + _gaussian_draws(covariance, rng)
        truncated_changes = np.sqrt(after.truncated) / remaining - np.sqrt(before.truncated) / n
        return moves, remaining * float(np.mean(truncated_changes**2))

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
        signed_sums = _gaussian_draws(
            root.T @ self.population.second_moments @ root / self.cell.n, self.rng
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

    def _norms(self, moves: Array, truncated: Array | float = 0.0) -> Array:
        """The measured norms of these moves (draws, d), whose squares lack `truncated`."""
        if self._metric is not None:
            moves = moves @ self._metric
            truncated = 0.0
        q = self.cell.norm.q
        if q == 2:
            return np.asarray(np.sqrt(dots(moves, moves) + truncated))
        largest = np.abs(moves).max() or 1.0  # a large power of a small move would underflow
        return np.asarray(largest * np.linalg.norm(moves / largest, q, axis=1))

    def _law_of_norms(self, moves: Array, truncated: Array | float) -> Law:
        norms = self._norms(moves, truncated)
        return Law(norms.mean(), math.sqrt(np.mean(norms**2)), np.quantile(norms, 1 - self.delta))

    def _doubt(self, quantity: str) -> Unsupported | None:
        """The first assumption of the expansion that fails for this quantity, if any does."""
        for check in (self._large_leverage, self._truncated_kernel, self._inexact_solver):
            doubt = check(quantity)
            if doubt is not None:
                return doubt
        return None

    def _row_shares(self, quantity: str) -> Array:
        """Each row's part in the mean square of a norm, or in the mean of a gap."""
        population = self.population
        if quantity in _NORM_QUANTITIES:
            return self._norms(population.fit.influence, population.truncated) ** 2
        return np.abs(population.gap_shares)

    def _large_leverage(self, quantity: str) -> Unsupported | None:
        n = self.cell.n
        if quantity == "distance":
            n -= self.cell.perturbation._rows_removed
        # A rare row of high leverage may carry the forecast, so rows count by their part in it.
        shares = self._row_shares(quantity)
        leverages = np.minimum(self.population.scaled_leverage / n, 1)
        leverage = np.average(leverages, weights=shares if shares.any() else None)
        is_quadratic = self.population.method.loss.is_quadratic
        if leverage <= (_LARGE_LEVERAGE_IF_QUADRATIC if is_quadratic else _LARGE_LEVERAGE):
            return None
        return Unsupported(
            f"leverages are not small ({leverage:.2g} on average), so raise n or the penalty"
        )

    def _truncated_kernel(self, quantity: str) -> Unsupported | None:
        """What half of the kernel's directions would change is a guide to what more would."""
        if self._coarser is None:
            return None
        fine = self._row_shares(quantity).mean()
        coarse = self._coarser._row_shares(quantity).mean()
        if abs(coarse - fine) <= _LARGE_TRUNCATION * fine:
            return None
        return Unsupported(f"this kernel needs more than the {LANDMARKS} directions that are kept")

    @cached_property
    def _coarser(self) -> "Forecast | None":
        population = self.population.coarser
        return None if population is None else Forecast(self.cell, population, self.delta, self.a)

    def _inexact_solver(self, quantity: str) -> Unsupported | None:
        checked = self._solver_moves
        if checked is None:
            return None
        moves = checked.to_neighbour if quantity == "distance" else checked.to_other_sample

        def norms(vectors: Array) -> Array:
            if quantity in _NORM_QUANTITIES:
                return self._norms(vectors)
            # A gap depends on the scores, whatever norm is measured.
            return lengths(vectors @ _square_root(self.population.second_moments))

        exact = norms(moves.exact)
        error = np.abs(norms(moves.learner) - exact).mean()
        if error <= _LARGE_SOLVER_ERROR * exact.mean() + _ROUNDING * norms(checked.size).item():
            return None
        return Unsupported(
            "the learner does not reach the minimiser that is forecast, so scale the columns, or "
            "tighten its tol and max_iter"
        )

    @cached_property
    def _solver_moves(self) -> SolverMoves | None:
        return solver_moves(self.cell)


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


def doubt_in(reason: str) -> str:
    """The part of a forecast's `reason` that says why it is unreliable, or "" if it is not."""
    if not reason.startswith(UNRELIABLE):
        return ""
    return reason.removeprefix(UNRELIABLE).partition("; ")[0]


def _gaussian_draws(covariance: Array, rng: np.random.Generator) -> Array:
    standard = rng.standard_normal((_DRAWS, len(covariance)))
    return np.asarray(standard @ _square_root(covariance).T)


def _square_root(covariance: Array) -> Array:
    """R with R·Rᵀ = covariance."""
    # Rounding would swamp a coordinate in far smaller units than the largest, so it is scaled up.
    _, exponents = np.frexp(covariance.diagonal() / (covariance.diagonal().max(initial=0) or 1.0))
    scale = 2.0 ** (8 * np.trunc(exponents / 16))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    return np.asarray(scale[:, None] * eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))
