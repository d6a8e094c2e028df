"""The records of one learner at one size, as arrays with one row for each trial that worked."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from stabexp._types import Array
from stabexp.analysis import intervals
from stabexp.analysis.intervals import Interval
from stabexp.analysis.remarks import ROUNDING
from stabexp.engine.study import CellRecords
from stabexp.engine.trials import Trial

_FIT_ROUNDING = 1e-13  # of a distance, as a share of the fit's norm
_LOSS_ROUNDING = 1e-12  # of a loss, as a share of the largest risk


class Draws:
    """The Monte Carlo draws of one learner at one size. At least one trial must have worked.

    `delta` and `a` are the study's settings: quantiles are at the level 1 − δ, and the deformed
    gap weighs the empirical risk by a/(a − 1).
    """

    def __init__(self, records: CellRecords, delta: float, a: float) -> None:
        self.records = records
        self.cell = records.cell
        self.delta = delta
        self.a = a
        worked = {t: trial for t, trial in enumerate(records.trials) if isinstance(trial, Trial)}
        self.trials = list(worked.values())
        self.trial_numbers = np.array(list(worked))
        self.pilot_fits = sum(group.count for group in records.pilot)
        # In these, the fit on the sample or on one of its neighbours failed.
        self.failed_trials = sum(bool(trial.failures) for trial in records.trials)
        self.has_failed_fits = any(record.failures for record in [*records.pilot, *records.trials])

        # Shape (trials, pairs). The certified error is NaN where nothing certifies the solver.
        self.distance = self.stacked(lambda trial: trial.compared.distance)
        self.certified_error = self.stacked(lambda trial: trial.compared.error)

        # Shape (trials, 1 + pilot groups): the distance of h_S to the pilot's mean, and then to
        # each mean with one group left out, for the jackknife.
        self.deviations = self.stacked(lambda trial: trial.place.deviations)

        # Shape (trials, 1). The signed mean is the Rademacher average for the unit ball, and the
        # risk's error is the standard error from the test points.
        self.fit_norm = self.stacked(lambda trial: trial.place.size)
        self.fit_error = np.nan_to_num(self.stacked(lambda trial: trial.place.error))
        self.estimation_error = self.stacked(lambda trial: trial.place.estimation_error)
        self.signed_mean = self.stacked(lambda trial: trial.place.signed_mean)
        self.risk = self.stacked(lambda trial: trial.risks.risk)
        self.risk_error = self.stacked(lambda trial: trial.risks.error)
        self.empirical_risk = self.stacked(lambda trial: trial.risks.empirical)
        self.held_out_risk = self.stacked(lambda trial: trial.risks.held_out)

        self.fit_rounding: Array = _FIT_ROUNDING * self.fit_norm
        self.distance_error: Array = np.nan_to_num(self.certified_error) + self.fit_rounding
        self.loss_rounding = _LOSS_ROUNDING * float(np.nan_to_num(np.abs(self.risk)).max())
        self.largest_loss = max(trial.risks.largest_loss for trial in self.trials)

    def stacked(self, field: Callable[[Trial], Array | float]) -> Array:
        """A field of every trial, as a two-dimensional array with one row for each trial."""
        return np.array([field(trial) for trial in self.trials]).reshape(len(self.trials), -1)

    def statistics(self) -> dict[str, Array]:
        """The values of each of the user's statistics, in the shape (trials, 1)."""
        return {
            name: np.array([[trial.statistics[name]] for trial in self.trials])
            for name in self.trials[0].statistics
        }

    @property
    def has_distances(self) -> bool:
        """Whether the fits of any pair worked."""
        return not np.isnan(self.distance).all()

    @property
    def has_moved(self) -> bool:
        """Whether any distance is more than rounding."""
        return bool((self.distance > ROUNDING * self.fit_norm).any())

    @cached_property
    def centre_error(self) -> float:
        """The root mean square distance of the pilot's mean from E h_S, by the larger estimate."""
        shifts = self.trials[0].place.centre_shifts[1:]
        by_jackknife = math.sqrt((len(shifts) - 1) * np.mean(shifts**2))
        by_trials = math.sqrt(np.mean(self.deviations[:, 0] ** 2) / max(self.pilot_fits, 1))
        return max(by_jackknife, by_trials)

    def solver_noise_in(self, mean: float) -> float:
        """How much of a mean over pairs may be the solver's error or rounding.

        Intervals include this amount, so that no rate is fitted to noise.
        """
        total_distance = np.nansum(self.distance)
        if total_distance == 0:
            return 0.0
        if not self.has_moved:
            return abs(mean)
        # Someone else's estimator is measured as it is, wherever its solver stops.
        if not self.cell.learner.is_exact:
            return 0.0
        return float(abs(mean) * np.nansum(self.certified_error) / total_distance)

    def efron_stein(self) -> Interval | None:
        """The ratio of E‖h_S − E h_S‖² to (n/2)·E‖Δ‖², which is at most 1 in a Hilbert space.

        The result is None if either side is 0, or if the distances may be all noise.
        """
        has_pairs = ~np.isnan(self.distance).all(axis=1)
        squared_deviations = self.deviations[has_pairs] ** 2
        variance_bound = self.cell.n / 2 * np.nanmean(self.distance[has_pairs] ** 2, axis=1)
        if not (variance_bound.any() and squared_deviations.mean() > 0):
            return None
        if self.solver_noise_in(1.0) >= 1:
            return None
        # The centre's own variance, 1/m of that of one fit, is part of each measured square.
        variance = squared_deviations[:, 0] / (1 + 1 / self.pilot_fits)
        pilot_error = intervals.jackknife(squared_deviations.mean(axis=0)).half_width
        return intervals.ratio_interval(variance, variance_bound, pilot_error)
