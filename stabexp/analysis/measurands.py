"""The kinds of measured quantity: where the values of each come from, and what errors they carry.

`quantities` has the instances of these classes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.analysis import intervals
from stabexp.analysis.draws import Draws
from stabexp.analysis.intervals import Estimates, Interval
from stabexp.analysis.significance import FEWEST_TRIALS
from stabexp.analysis.verdicts import SIGMAS, Evidence, allowed_failures
from stabexp.engine.pairs import PairFunction
from stabexp.engine.plan import Cell
from stabexp.engine.population_fit import PopulationFit, measurable_fit
from stabexp.errors import Unsupported
from stabexp.theory.claims import Assertion

_FEWEST_PILOT_GROUPS = 3  # for a test to rely on the jackknife
# For a "probability" claim on the deviation, the jackknife looks at blocks of the largest values.
_TAIL_MULTIPLE = 3  # they are this many times the share that may exceed the bound
_SMALLEST_BLOCK = 5
_MOST_BLOCKS = 6
_RADIUS_DF = 15  # the degrees of freedom of a quantile's error, known from a few order statistics


class Limits(NamedTuple):
    """What the theory guarantees for any fit of the learner."""

    diameter: float  # the largest distance between two fits, or infinity
    M: float  # the largest loss, or infinity
    lipschitz: float  # L·B, the most that the loss changes for each unit of distance, or else 0


@dataclass(frozen=True, kw_only=True)
class Measurand(ABC):
    """A quantity that a study measures, with the text for its figure."""

    name: str
    label: str
    title: str  # of its figure; {change} stands for the perturbation
    reading: str  # how to read that figure
    formula: str = ""  # follows the label on an axis
    units: tuple[str, ...] = ("loss", "norm")  # which facts about a learner give its scale
    signed: bool = False  # it can be negative
    optional: bool = False  # it is measured only when asked for
    remedy: str = "trials"  # what to raise when a check is inconclusive
    is_expectation: bool = False  # a trial gives only an estimate, so claims must be on the mean
    needs_redraw: bool = False  # it means something only if the neighbour is distributed as S
    # For `intervals.few_carriers`. Losses and squares are skewed even where all is well.
    skew_allowed: float = 2.0
    forecast_as: str = ""  # another quantity, whose forecast is also that of this one

    def obstacle(self, cell: Cell) -> Unsupported | None:
        """Why it cannot be measured for this learner at this size, or None if it can."""
        not_a_redraw = cell.perturbation._not_a_redraw
        if self.needs_redraw and not_a_redraw:
            return Unsupported(f"the {self.label} is not measured, since {not_a_redraw.reason}")
        return None

    @abstractmethod
    def values(self, draws: Draws) -> Array:
        """An array of shape (trials, pairs), or (trials, 1) for a quantity of the sample alone."""

    @abstractmethod
    def evidence(self, draws: Draws, limits: Limits, claim: Assertion) -> Evidence:
        """The values with their range, and with their errors as they bear on this claim."""

    @abstractmethod
    def stored_values(self, pairs: pd.DataFrame, samples: pd.DataFrame, a: float) -> Array:
        """One value for each trial, from the stored tables of one learner at one size."""

    def estimates(self, draws: Draws) -> Estimates:
        """The mean and the 1 − δ quantile, with their intervals."""
        mean, quantile = self._unclipped_estimates(draws)
        if self.signed:
            return Estimates(mean, quantile)
        return Estimates(mean.at_least(0), quantile.at_least(0))

    def _unclipped_estimates(self, draws: Draws) -> Estimates:
        """Intervals for the sampling of trials. A subclass adds the other errors of its values."""
        return intervals.mean_and_quantile(self.values(draws), 1 - draws.delta)


@dataclass(frozen=True, kw_only=True)
class OfPair(Measurand):
    """A quantity that the engine computes for each pair of a sample and its neighbour."""

    function: PairFunction
    errors: Callable[[Draws, Limits, Array], Array]  # the solver's error in the given values
    largest: Callable[[Limits], float] = lambda _: math.inf  # in absolute value
    grows_with_distance: bool = True

    def values(self, draws: Draws) -> Array:
        return np.asarray(self._columns(draws).mean(axis=2))

    def _columns(self, draws: Draws) -> Array:
        """What `function` gave, in an array of shape (trials, pairs, columns)."""
        return np.array([trial.values[self.name] for trial in draws.trials])

    def evidence(self, draws: Draws, limits: Limits, claim: Assertion) -> Evidence:
        values = self.values(draws)
        largest = self.largest(limits)
        all_faults = [fault for trial in draws.trials for fault in trial.faults]
        faults = [fault for fault in all_faults if fault.quantity == self.name]
        return Evidence(
            values,
            errors=np.nan_to_num(self.errors(draws, limits, values)),
            floor=-largest if self.signed else 0,
            trivial_bound=largest,
            missing_pairs=len(faults),
            infinite_pairs=sum(fault.is_infinite for fault in faults),
        )

    def stored_values(self, pairs: pd.DataFrame, samples: pd.DataFrame, a: float) -> Array:
        first_pairs = pairs.dropna(subset=self.name).drop_duplicates("trial")
        return np.asarray(first_pairs[self.name])

    def _unclipped_estimates(self, draws: Draws) -> Estimates:
        mean, quantile = super()._unclipped_estimates(draws)
        # The quantity is taken to have the same relative error as the distance behind it.
        noise = draws.solver_noise_in(mean.value) if self.grows_with_distance else 0.0
        return Estimates(mean.padded(noise), quantile.padded(noise))


class Distance(OfPair):
    """The distance between the two fits of a pair."""

    def values(self, draws: Draws) -> Array:
        return draws.distance


class OverTestPoints(OfPair):
    """A mean over the test points, which all trials share.

    Its function gives one column for each group of the points. The spread between the columns
    measures the error from the choice of the points.
    """

    def evidence(self, draws: Draws, limits: Limits, claim: Assertion) -> Evidence:
        evidence = super().evidence(draws, limits, claim)
        if claim.kind == "mean":
            df = self.function.columns - 1
            return replace(evidence, shared_error=self._shared_error(draws), shared_df=df)
        point_errors = np.nan_to_num(_standard_error_over_columns(self._columns(draws)))
        sigmas = SIGMAS if claim.kind == "sure" else 1
        return replace(evidence, errors=evidence.errors + sigmas * point_errors)

    def _unclipped_estimates(self, draws: Draws) -> Estimates:
        mean, quantile = super()._unclipped_estimates(draws)
        error = intervals.Z * self._shared_error(draws)
        # The quantile is taken to have the same relative error as the mean.
        scale = mean.value if mean.value != 0 else 1
        return Estimates(mean.widened(error), quantile.widened(error * quantile.value / scale))

    def _shared_error(self, draws: Draws) -> float:
        """The standard error that the choice of test points gives to the mean over all pairs."""
        by_pair = self._columns(draws).reshape(-1, self.function.columns)
        worked = by_pair[~np.isnan(by_pair[:, 0])]
        if len(worked) == 0:
            return 0.0
        return float(_standard_error_over_columns(worked.mean(axis=0)))


def _standard_error_over_columns(columns: Array) -> Array:
    # Subtracting the first column makes the spread of equal columns exactly 0.
    spread = (columns - columns[..., :1]).std(axis=-1, ddof=1)
    return np.asarray(spread / math.sqrt(columns.shape[-1]))


@dataclass(frozen=True, kw_only=True)
class Deviation(Measurand):
    """The distance of h_S from E h_S. The centre E h_S is estimated by the pilot's mean."""

    remedy: str = "trials and pilot"

    def values(self, draws: Draws) -> Array:
        return draws.deviations[:, :1]

    def evidence(self, draws: Draws, limits: Limits, claim: Assertion) -> Evidence:
        solver_error = 2 * draws.fit_error + draws.fit_rounding
        evidence = Evidence(self.values(draws), trivial_bound=limits.diameter)
        groups = draws.deviations.shape[1] - 1
        can_use_jackknife = len(draws.trials) >= FEWEST_TRIALS and groups >= _FEWEST_PILOT_GROUPS
        if claim.kind == "sure" or not can_use_jackknife:
            return replace(evidence, errors=solver_error + SIGMAS * draws.centre_error)

        # An error of the centre moves single deviations in full, but in opposite directions. The
        # jackknife finds what it does to their mean. For a probability it takes the worst of a few
        # blocks of the largest deviations, since many equal values may cross a bound together.
        if claim.kind == "probability":
            blocks = _blocks_of_largest(draws.deviations, allowed_failures(claim, draws.delta))
        else:
            blocks = [draws.deviations]
        block_means = [block.mean(axis=0) for block in blocks]
        least_certain = max(block_means, key=intervals.jackknife_standard_error)
        return replace(
            evidence,
            errors=solver_error + max(intervals.jackknife(least_certain).bias, 0),
            shared_error=intervals.jackknife_standard_error(least_certain),
            shared_df=groups - 1,
        )

    def stored_values(self, pairs: pd.DataFrame, samples: pd.DataFrame, a: float) -> Array:
        return np.asarray(samples["deviation"].dropna())

    def _unclipped_estimates(self, draws: Draws) -> Estimates:
        mean, quantile = super()._unclipped_estimates(draws)
        if mean.value > 0:
            error, bias = intervals.jackknife(draws.deviations.mean(axis=0))
            # The quantile is taken to have the same relative error and bias as the mean.
            scale = quantile.value / mean.value
            mean = mean.widened(error, bias)
            quantile = quantile.widened(scale * error, scale * bias)
        noise = 2 * float(draws.fit_error.mean()) if draws.cell.learner.is_exact else 0.0
        return Estimates(mean.padded(noise), quantile.padded(noise))


def _blocks_of_largest(deviations: Array, allowed: float) -> list[Array]:
    """The trials with the largest deviations, in order, split into a few blocks."""
    share = _TAIL_MULTIPLE * allowed
    count = max(math.ceil(share * len(deviations)), _SMALLEST_BLOCK)
    largest = np.argsort(-deviations[:, 0])[:count]
    blocks = min(len(largest) // _SMALLEST_BLOCK, _MOST_BLOCKS)
    return np.array_split(deviations[largest], blocks)


class EstimationError(Measurand):
    """The distance of h_S from h*, the minimiser of the same objective over the population."""

    def obstacle(self, cell: Cell) -> Unsupported | None:
        fit = measurable_fit(cell)
        return fit if isinstance(fit, Unsupported) else None

    def values(self, draws: Draws) -> Array:
        return draws.estimation_error

    def evidence(self, draws: Draws, limits: Limits, claim: Assertion) -> Evidence:
        errors = draws.fit_error + draws.fit_rounding + self._error_of_minimiser(draws)
        return Evidence(self.values(draws), errors=errors, trivial_bound=limits.diameter)

    def stored_values(self, pairs: pd.DataFrame, samples: pd.DataFrame, a: float) -> Array:
        return np.asarray(samples["estimation_error"].dropna())

    def _unclipped_estimates(self, draws: Draws) -> Estimates:
        mean, quantile = super()._unclipped_estimates(draws)
        noise = self._error_of_minimiser(draws)
        if draws.cell.learner.is_exact:  # any other is measured wherever its solver stops
            noise += float(draws.fit_error.mean())
        return Estimates(mean.padded(noise), quantile.padded(noise))

    @staticmethod
    def _error_of_minimiser(draws: Draws) -> float:
        fit = measurable_fit(draws.cell)
        assert isinstance(fit, PopulationFit)
        # The error is Euclidean, and for q < 2 the ℓq norm can be larger by this factor.
        norm_ratio = (draws.cell.problem.d + 1) ** max(1 / draws.cell.norm.q - 1 / 2, 0)
        return float(norm_ratio * fit.minimum.error)


@dataclass(frozen=True, kw_only=True)
class Complexity(Measurand):
    """The Rademacher complexity of the ball whose radius is the 1 − δ quantile of `deviation`."""

    deviation: Deviation
    is_expectation: bool = True
    remedy: str = "trials and pilot"

    def _radius(self, draws: Draws) -> Interval:
        return self.deviation.estimates(draws).quantile

    def values(self, draws: Draws) -> Array:
        return np.asarray(self._radius(draws).value * draws.signed_mean)

    def evidence(self, draws: Draws, limits: Limits, claim: Assertion) -> Evidence:
        # The radius is one estimate for all trials, so its error is a shared one.
        radius = self._radius(draws)
        radius_half_width = radius.value - np.nan_to_num(radius.low)
        half_width = np.nan_to_num(radius_half_width * draws.signed_mean.mean())
        of_radius = self.deviation.evidence(draws, limits, replace(claim, kind="probability"))
        return Evidence(
            self.values(draws),
            errors=of_radius.errors * draws.signed_mean,
            shared_error=float(half_width) / intervals.Z,
            shared_df=_RADIUS_DF,
        )

    def stored_values(self, pairs: pd.DataFrame, samples: pd.DataFrame, a: float) -> Array:
        return np.empty(0)

    def _unclipped_estimates(self, draws: Draws) -> Estimates:
        # Each limit is the product of the two factors' limits, which is conservative.
        radius = self._radius(draws)
        mean, quantile = intervals.mean_and_quantile(draws.signed_mean, 1 - draws.delta)
        return Estimates(
            Interval(*np.multiply(radius, mean)), Interval(*np.multiply(radius, quantile))
        )


@dataclass(frozen=True, kw_only=True)
class Gap(Measurand):
    """The risk minus `weight(a)` times the empirical risk."""

    weight: Callable[[float | Array], float | Array]  # figures pass an array of a
    signed: bool = True

    def values(self, draws: Draws) -> Array:
        return np.asarray(draws.risk - self.weight(draws.a) * draws.empirical_risk)

    def evidence(self, draws: Draws, limits: Limits, claim: Assertion) -> Evidence:
        weight = float(self.weight(draws.a))
        errors = (1 + weight) * limits.lipschitz * draws.fit_error + draws.loss_rounding
        # The error from the test points is weighed by a test, where the claim has one.
        if claim.kind == "sure":
            errors = errors + SIGMAS * draws.risk_error
            shared_error = 0.0
        else:
            shared_error = float(draws.risk_error.mean())
        return Evidence(
            self.values(draws),
            errors=errors,
            floor=-weight * limits.M,
            trivial_bound=limits.M,
            shared_error=shared_error,
            rare_drop=weight * min(limits.M, draws.largest_loss) / draws.cell.n,
            risk_offset=weight * float(draws.empirical_risk.mean()),
            risk_at_zero=draws.cell.risk_at_zero,
        )

    def stored_values(self, pairs: pd.DataFrame, samples: pd.DataFrame, a: float) -> Array:
        return np.asarray(samples["risk"] - self.weight(a) * samples["empirical_risk"])

    def _unclipped_estimates(self, draws: Draws) -> Estimates:
        mean, quantile = super()._unclipped_estimates(draws)
        # All trials share their test points, so this error does not average out.
        error = intervals.Z * float(draws.risk_error.mean())
        return Estimates(mean.widened(error), quantile.widened(error))
