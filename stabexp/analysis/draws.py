"""The records of one learner at one size, as arrays with one row for each trial that worked."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.analysis import intervals
from stabexp.analysis.intervals import Interval
from stabexp.analysis.remarks import ROUNDING
from stabexp.engine.study import CellRecords
from stabexp.engine.trials import Trial


class Draws:
    """There is at least one such trial; `numbers` says which they are."""

    def __init__(self, records: CellRecords, delta: float, a: float) -> None:
        self.records, self.cell, self.delta, self.a = records, records.cell, delta, a
        worked = {t: trial for t, trial in enumerate(records.trials) if isinstance(trial, Trial)}
        self.numbers, self.trials = np.array(list(worked)), list(worked.values())
        self.pilot_fits = sum(group.count for group in records.pilot)
        self.distance = self.stacked(lambda trial: trial.compared.distance)
        self.error = self.stacked(lambda trial: trial.compared.error)
        self.deviations = self.stacked(lambda trial: trial.place.deviations)
        self.size = self.stacked(lambda trial: trial.place.size)
        self.signed_mean = self.stacked(lambda trial: trial.place.signed_mean)
        self.fit_error = np.nan_to_num(self.stacked(lambda trial: trial.place.error))
        self.risk = self.stacked(lambda trial: trial.risks.risk)
        self.risk_error = self.stacked(lambda trial: trial.risks.error)
        self.empirical_risk = self.stacked(lambda trial: trial.risks.empirical)
        self.held_out_risk = self.stacked(lambda trial: trial.risks.held_out)
        self.solver_error: Array = np.nan_to_num(self.error) + 1e-13 * self.size
        self.loss_rounding = 1e-12 * float(np.nan_to_num(np.abs(self.risk)).max())
        self.largest_loss = max(trial.risks.largest_loss for trial in self.trials)

    def stacked(self, field: Callable[[Trial], Any]) -> Array:
        return np.array([field(trial) for trial in self.trials]).reshape(len(self.trials), -1)

    @cached_property
    def centre_error(self) -> float:
        """The root mean square distance of the pilot's mean from E h_S."""
        shifts = self.trials[0].place.centre_shifts[1:]
        by_jackknife = math.sqrt((len(shifts) - 1) * np.mean(shifts**2))
        by_trials = math.sqrt(np.mean(self.deviations[:, 0] ** 2) / max(self.pilot_fits, 1))
        return max(by_jackknife, by_trials)

    def solver_noise_in(self, mean: float) -> float:
        """How much of a mean over pairs may be noise, to which no rate must be fitted."""
        distance = np.nansum(self.distance)
        if distance and not (self.distance > ROUNDING * self.size).any():
            return abs(mean)
        # Someone else's estimator is measured as it is, wherever its solver stops.
        if not (distance and self.cell.learner.is_exact):
            return 0.0
        return float(abs(mean) * np.nansum(self.error) / distance)

    def efron_stein(self) -> Interval | None:
        """E‖h_S − E h_S‖² over (n/2)·E‖Δ‖², which is at most 1 in a Hilbert space."""
        usable = ~np.isnan(self.distance).all(axis=1)
        squares = self.deviations[usable] ** 2
        bottom = self.cell.n / 2 * np.nanmean(self.distance[usable] ** 2, axis=1)
        if not (bottom.any() and squares.mean() > 0) or self.solver_noise_in(1.0) >= 1:
            return None
        # The centre's own variance, 1/m of that of one fit, is part of each measured square.
        error, _ = intervals.jackknife(squares.mean(axis=0))
        return intervals.ratio_interval(squares[:, 0] / (1 + 1 / self.pilot_fits), bottom, error)
