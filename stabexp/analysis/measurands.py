"""The sorts of quantity: where the values of each come from, and what errors they carry."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.analysis import intervals
from stabexp.analysis.draws import Draws
from stabexp.analysis.intervals import Interval
from stabexp.analysis.significance import FEWEST_TRIALS
from stabexp.analysis.verdicts import SIGMAS, Evidence
from stabexp.engine.pairs import PairFunction
from stabexp.theory.claims import Assertion


class Limits(NamedTuple):
    """What holds for any fit: the largest distance and loss, and the loss's slope LB or else 0."""

    diameter: float
    M: float
    slope: float


@dataclass(frozen=True, kw_only=True)
class Measurand(ABC):
    name: str
    label: str
    title: str  # of its figure; {change} stands for the perturbation
    reading: str  # how to read that figure
    formula: str = ""  # follows the label on an axis
    units: tuple[str, ...] = ("loss", "norm")  # which facts about a learner give its scale
    signed: bool = False
    optional: bool = False  # it is measured only when asked for
    remedy: str = "trials"  # what to raise when a check is inconclusive
    is_expectation: bool = False  # a trial gives only an estimate, so claims must be on the mean
    needs_redraw: bool = False  # it means something only if the neighbour is distributed as S

    @abstractmethod
    def values(self, draws: Draws) -> Array:
        """One row for each trial, and one column for each of its pairs or a single one."""

    @abstractmethod
    def evidence(self, draws: Draws, limits: Limits, claim: Assertion) -> Evidence:
        """The values with their range, and with their errors as they bear on this claim."""

    @abstractmethod
    def stored(self, pairs: Any, samples: Any, a: float) -> Array:
        """One value for each trial, from the stored tables of one learner at one size."""

    def intervals(self, draws: Draws) -> tuple[Interval, Interval]:
        """Of the mean and of the 1 − δ quantile."""
        return intervals.of_trials(self.values(draws), 1 - draws.delta)

    def estimates(self, draws: Draws) -> tuple[Interval, ...]:
        found = self.intervals(draws)
        return found if self.signed else tuple(interval.at_least(0) for interval in found)


@dataclass(frozen=True, kw_only=True)
class OfPair(Measurand):
    """Computed beside the fits, for each sample and neighbour."""

    function: PairFunction
    errors: Callable[[Draws, Limits, Array], Array]  # of these values, from the solver
    largest: Callable[[Limits], float] = lambda _: math.inf  # in absolute value
    grows_with_distance: bool = True

    def values(self, draws: Draws) -> Array:
        return np.asarray(self.columns(draws).mean(axis=2))

    def columns(self, draws: Draws) -> Array:
        return np.array([trial.values[self.name] for trial in draws.trials])

    def evidence(self, draws: Draws, limits: Limits, claim: Assertion) -> Evidence:
        values, top = self.values(draws), self.largest(limits)
        errors = np.nan_to_num(self.errors(draws, limits, values))
        faults = [f for trial in draws.trials for f in trial.faults if f.quantity == self.name]
        found = Evidence(values, errors, -top if self.signed else 0, top)
        return replace(found, unmeasured=len(faults), infinite=sum(f.is_infinite for f in faults))

    def stored(self, pairs: Any, samples: Any, a: float) -> Array:
        return np.asarray(pairs.dropna(subset=self.name).drop_duplicates("trial")[self.name])

    def intervals(self, draws: Draws) -> tuple[Interval, Interval]:
        # It is taken to be as uncertain, relatively, as the distance behind it.
        mean, quantile = super().intervals(draws)
        blur = draws.solver_noise_in(mean.value) if self.grows_with_distance else 0.0
        return mean.padded(blur), quantile.padded(blur)


class Distance(OfPair):
    def values(self, draws: Draws) -> Array:
        return draws.distance


class OverTestPoints(OfPair):
    """A mean over test points, whose function gives a column for each group of the points."""

    def _shared_error(self, draws: Draws) -> float:
        columns = self.columns(draws).reshape(-1, self.function.columns)
        worked = columns[~np.isnan(columns[:, 0])]
        return float(self._error(worked.mean(axis=0))) if len(worked) else 0.0

    def _error(self, columns: Array) -> Any:
        # The spread of equal columns must be exactly 0.
        return (columns - columns[..., :1]).std(axis=-1, ddof=1) / math.sqrt(columns.shape[-1])

    def evidence(self, draws: Draws, limits: Limits, claim: Assertion) -> Evidence:
        found = super().evidence(draws, limits, claim)
        if claim.kind == "mean":
            freedom = self.function.columns - 1
            return replace(found, shared=self._shared_error(draws), freedom=freedom)
        own = np.nan_to_num(self._error(self.columns(draws)))
        return replace(found, errors=found.errors + (SIGMAS if claim.kind == "sure" else 1) * own)

    def intervals(self, draws: Draws) -> tuple[Interval, Interval]:
        mean, quantile = super().intervals(draws)
        error = intervals.Z * self._shared_error(draws)
        return mean.widened(error), quantile.widened(error * quantile.value / (mean.value or 1))


@dataclass(frozen=True, kw_only=True)
class Deviation(Measurand):
    remedy: str = "trials and pilot"

    def values(self, draws: Draws) -> Array:
        return draws.deviations[:, :1]

    def evidence(self, draws: Draws, limits: Limits, claim: Assertion) -> Evidence:
        solver, count = 2 * draws.fit_error + 1e-13 * draws.size, len(draws.trials)
        found = Evidence(self.values(draws), solver, trivial=limits.diameter)
        groups = draws.deviations.shape[1] - 1
        if claim.kind == "sure" or count < FEWEST_TRIALS or groups < 3:
            return replace(found, errors=solver + SIGMAS * draws.centre_error)
        # An error of the centre moves single deviations in full, but in opposite directions. The
        # jackknife finds what it does to their mean, or at worst to a few of the largest, since
        # many equal values may cross a bound together.
        blocks = [draws.deviations]
        if claim.kind == "probability":
            share = 3 * (claim.failure_probability or draws.delta)
            largest = np.argsort(-draws.deviations[:, 0])[: max(math.ceil(share * count), 5)]
            blocks = np.array_split(draws.deviations[largest], min(len(largest) // 5, 6))
        estimates = max((block.mean(axis=0) for block in blocks), key=intervals.jackknife_error)
        bias, shared = intervals.jackknife(estimates)[1], intervals.jackknife_error(estimates)
        return replace(found, errors=solver + max(bias, 0), shared=shared, freedom=groups - 1)

    def stored(self, pairs: Any, samples: Any, a: float) -> Array:
        return np.asarray(samples["deviation"].dropna())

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


@dataclass(frozen=True, kw_only=True)
class Complexity(Measurand):
    """Of the ball whose radius is the quantile of `deviation`."""

    deviation: Deviation
    is_expectation: bool = True
    remedy: str = "trials and pilot"

    def values(self, draws: Draws) -> Array:
        return np.asarray(self.deviation.estimates(draws)[1].value * draws.signed_mean)

    def evidence(self, draws: Draws, limits: Limits, claim: Assertion) -> Evidence:
        # The radius is one estimate for all trials, known from a few order statistics.
        radius = self.deviation.estimates(draws)[1]
        centre = self.deviation.evidence(draws, limits, replace(claim, kind="probability"))
        doubt = np.nan_to_num((radius.value - np.nan_to_num(radius.low)) * draws.signed_mean.mean())
        errors, shared = centre.errors * draws.signed_mean, float(doubt) / intervals.Z
        return Evidence(self.values(draws), errors, shared=shared, freedom=15)

    def stored(self, pairs: Any, samples: Any, a: float) -> Array:
        return np.empty(0)

    def intervals(self, draws: Draws) -> tuple[Interval, Interval]:
        radius = self.deviation.estimates(draws)[1]
        mean, quantile = intervals.of_trials(draws.signed_mean, 1 - draws.delta)
        return Interval(*np.multiply(radius, mean)), Interval(*np.multiply(radius, quantile))


@dataclass(frozen=True, kw_only=True)
class Gap(Measurand):
    """The risk minus `weight(a)` times the empirical risk."""

    weight: Callable[[Any], Any]
    signed: bool = True

    def values(self, draws: Draws) -> Array:
        return np.asarray(draws.risk - self.weight(draws.a) * draws.empirical_risk)

    def evidence(self, draws: Draws, limits: Limits, claim: Assertion) -> Evidence:
        weight, M = self.weight(draws.a), limits.M
        solver = (1 + weight) * limits.slope * draws.fit_error + draws.loss_rounding
        is_sure = claim.kind == "sure"
        return Evidence(
            self.values(draws),
            errors=solver + SIGMAS * draws.risk_error if is_sure else solver,
            floor=-weight * M,
            trivial=M,
            shared=0.0 if is_sure else float(draws.risk_error.mean()),
            stride=weight * min(M, draws.largest_loss) / draws.cell.n,
            to_risk=weight * float(draws.empirical_risk.mean()),
            risk_at_zero=draws.cell.risk_at_zero,
        )

    def stored(self, pairs: Any, samples: Any, a: float) -> Array:
        return np.asarray(samples["risk"] - self.weight(a) * samples["empirical_risk"])

    def intervals(self, draws: Draws) -> tuple[Interval, Interval]:
        # All trials share their test points, so this error does not average out.
        mean, quantile = super().intervals(draws)
        error = intervals.Z * float(draws.risk_error.mean())
        return mean.widened(error), quantile.widened(error)
