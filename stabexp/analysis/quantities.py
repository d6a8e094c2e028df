"""Each measured quantity, defined once: its name, sign, range, values and errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.analysis import intervals
from stabexp.analysis.draws import Draws
from stabexp.analysis.intervals import Interval
from stabexp.analysis.verdicts import Evidence
from stabexp.engine.pairs import OfPairs

# Monte Carlo errors shared by all trials count against a claim only beyond this many of them.
_SIGMAS = 4.0


class Limits(NamedTuple):
    """What holds for any fit: the largest distance and loss, and the loss's slope LB or else 0."""

    diameter: float
    M: float
    slope: float


@dataclass(frozen=True, kw_only=True)
class Measurand(ABC):
    name: str
    label: str
    title: str  # of its figure
    reading: str  # how to read that
    formula: str = ""  # follows the label on an axis
    unit: str = "loss"  # or "norm"
    signed: bool = False
    is_expectation: bool = False  # a trial gives only an estimate, so claims must be on the mean

    @abstractmethod
    def values(self, draws: Draws) -> Array:
        """One row for each trial, and one column for each of its pairs or a single one."""

    @abstractmethod
    def evidence(self, draws: Draws, limits: Limits) -> Evidence:
        """The values with their errors and their range."""

    def intervals(self, draws: Draws) -> tuple[Interval, Interval]:
        """Of the mean and of the 1 − δ quantile."""
        return intervals.of_trials(self.values(draws), 1 - draws.delta)

    def estimates(self, draws: Draws) -> tuple[Interval, ...]:
        found = self.intervals(draws)
        return found if self.signed else tuple(interval.at_least(0) for interval in found)


@dataclass(frozen=True, kw_only=True)
class OfPair(Measurand):
    """Computed beside the fits, for each sample and neighbour."""

    compute: OfPairs
    errors: Callable[[Draws, Limits], Array]
    largest: Callable[[Limits], float]  # in absolute value

    def values(self, draws: Draws) -> Array:
        return draws.stacked(lambda trial: trial.values[self.name])

    def evidence(self, draws: Draws, limits: Limits) -> Evidence:
        top = self.largest(limits)
        return Evidence(
            self.values(draws), self.errors(draws, limits), -top if self.signed else 0, top
        )

    def intervals(self, draws: Draws) -> tuple[Interval, Interval]:
        # It is taken to be as uncertain, relatively, as the distance behind it.
        mean, quantile = super().intervals(draws)
        blur = draws.solver_noise_in(mean.value)
        return mean.padded(blur), quantile.padded(blur)


class _Deviation(Measurand):
    def values(self, draws: Draws) -> Array:
        return draws.deviations[:, :1]

    def evidence(self, draws: Draws, limits: Limits) -> Evidence:
        errors = _SIGMAS * draws.centre_error + 2 * draws.fit_error + 1e-13 * draws.size
        return Evidence(self.values(draws), errors, trivial=limits.diameter)

    def intervals(self, draws: Draws) -> tuple[Interval, Interval]:
        mean, quantile = super().intervals(draws)
        if mean.value > 0:
            error, bias = intervals.jackknife(draws.deviations.mean(axis=0))
            times = quantile.value / mean.value
            mean, quantile = (
                mean.widened(error, bias),
                quantile.widened(times * error, times * bias),
            )
        blur = 2 * float(draws.fit_error.mean()) if draws.cell.learner.is_exact else 0.0
        return mean.padded(blur), quantile.padded(blur)


class _Complexity(Measurand):
    """Of the ball whose radius is the deviation's quantile."""

    def values(self, draws: Draws) -> Array:
        return np.asarray(DEVIATION.estimates(draws)[1].value * draws.signed_mean)

    def evidence(self, draws: Draws, limits: Limits) -> Evidence:
        # The measured radius is one estimate for all trials, so its lower limit is judged.
        radius, errors = DEVIATION.estimates(draws)[1], DEVIATION.evidence(draws, limits).errors
        doubt = radius.value - np.nan_to_num(radius.low) + errors
        return Evidence(self.values(draws), doubt * draws.signed_mean)

    def intervals(self, draws: Draws) -> tuple[Interval, Interval]:
        radius = DEVIATION.estimates(draws)[1]
        mean, quantile = intervals.of_trials(draws.signed_mean, 1 - draws.delta)
        return Interval(*np.multiply(radius, mean)), Interval(*np.multiply(radius, quantile))


@dataclass(frozen=True, kw_only=True)
class Gap(Measurand):
    """The risk minus `weight(a)` times the empirical risk."""

    weight: Callable[[Any], Any]
    signed: bool = True

    def values(self, draws: Draws) -> Array:
        return np.asarray(draws.risk - self.weight(draws.a) * draws.empirical_risk)

    def evidence(self, draws: Draws, limits: Limits) -> Evidence:
        weight = self.weight(draws.a)
        errors = _SIGMAS * draws.risk_error + (1 + weight) * limits.slope * draws.fit_error
        return Evidence(
            self.values(draws), errors + draws.loss_rounding, -weight * limits.M, limits.M
        )

    def intervals(self, draws: Draws) -> tuple[Interval, Interval]:
        # All trials share their test points, so this error does not average out.
        mean, quantile = super().intervals(draws)
        error = intervals.Z * float(draws.risk_error.mean())
        return mean.widened(error), quantile.widened(error)


def _loss_errors(draws: Draws, limits: Limits) -> Array:
    return limits.slope * draws.solver_error + draws.loss_rounding


DEVIATION = _Deviation(
    name="deviation",
    label="deviation",
    title="How far a fit lies from the mean fit",
    reading="The spread of the fit over samples. A distance that falls as 1/n gives a slope of −½.",
    formula=r"$\Vert h_S - \mathrm{E}\,h_S\Vert$",
    unit="norm",
)
_ALL: tuple[Measurand, ...] = (
    OfPair(
        name="distance",
        label="distance",
        title="How far one replaced example moves the fit",
        reading="Lower is more stable. A log-log slope of −1 against n is the 1/n rate of a fixed "
        "penalty. Brackets hold the slope’s 95% interval.",
        formula=r"$\Vert h_S - h_{S^i}\Vert$",
        unit="norm",
        compute=lambda pairs: pairs.distance,
        errors=lambda draws, _: draws.solver_error,
        largest=lambda limits: limits.diameter,
    ),
    OfPair(
        name="loss_change",
        label="change of loss",
        title="How far one replaced example moves the loss",
        reading="The largest change of loss at a test point, averaged over the pairs.",
        compute=lambda pairs: np.maximum(
            pairs.loss_moves.max(axis=1), np.abs(pairs.loss_rises).max(axis=(1, 2))
        ),
        errors=_loss_errors,
        largest=lambda limits: limits.M,
    ),
    DEVIATION,
    _Complexity(
        name="rademacher",
        label="Rademacher complexity",
        title="Rademacher complexity of the ball of the measured radius",
        reading="The ball holds the fit in a share 1 − δ of the samples. Lower means a simpler "
        "class.",
        unit="norm",
        is_expectation=True,
    ),
    Gap(
        name="gap",
        label="gap",
        title="Generalisation gap",
        reading="Risk minus empirical risk. It is noisy; the paired gap has the same mean.",
        formula="$R - R_S$",
        weight=lambda a: 1.0,
    ),
    OfPair(
        name="paired_gap",
        label="paired gap",
        title="Generalisation gap, from pairs of fits",
        reading="The rise in an example’s loss once it leaves the sample. Its mean is the mean "
        "gap.",
        signed=True,
        compute=lambda pairs: pairs.loss_rises[:, 0].mean(axis=1),
        errors=_loss_errors,
        largest=lambda limits: limits.M,
    ),
    Gap(
        name="deformed_gap",
        label="deformed gap",
        title="Deformed generalisation gap",
        reading="Risk minus a/(a−1) times the empirical risk. It is negative unless the fit "
        "overfits.",
        formula=r"$R - \frac{a}{a-1}R_S$",
        weight=lambda a: a / (a - 1),
    ),
)
QUANTITIES = {quantity.name: quantity for quantity in _ALL}
