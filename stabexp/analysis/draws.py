"""The raw records of one learner at one size, as arrays, and the summary of each quantity."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.analysis import intervals
from stabexp.analysis.intervals import Interval
from stabexp.engine.study import CellRecords
from stabexp.theory.claims import QUANTITIES


class Draws:
    """Only trials whose own fit worked are here; `numbers` says which they are."""

    def __init__(self, records: CellRecords, delta: float, a: float) -> None:
        self.records, self.cell, self.delta, self.a = records, records.cell, delta, a
        self.numbers = np.array([t for t, r in enumerate(records.trials) if "distance" in r], int)
        self._arrays: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            self._arrays[name] = np.array([self.records.trials[t][name] for t in self.numbers])
        return self._arrays[name]

    @cached_property
    def radius(self) -> Interval:
        """The measured radius: the 1 − δ quantile of the deviation."""
        return self._intervals("deviation")[1]

    @cached_property
    def centre_error(self) -> float:
        """The root mean square distance of the pilot's mean from E h_S."""
        fits = sum(group["count"] for group in self.records.pilot)
        shifts = self["centre_shifts"][0, 1:]
        by_jackknife = math.sqrt((len(shifts) - 1) * np.mean(shifts**2))
        return max(by_jackknife, math.sqrt(np.mean(self["deviations"][:, 0] ** 2) / max(fits, 1)))

    def values(self, quantity: str) -> Array:
        """One row for each trial, and one column for each of its pairs or a single one."""
        if quantity in ("distance", "loss_change", "paired_gap"):
            return np.where(np.isnan(self["distance"]), np.nan, self[quantity])
        if quantity == "deviation":
            return self["deviations"][:, :1]
        if quantity == "rademacher":
            return np.asarray(self.radius.value * self["signed_mean"][:, None])
        weight = 1.0 if quantity == "gap" else self.a / (self.a - 1)
        return np.asarray((self["risk"] - weight * self["empirical_risk"])[:, None])

    def _solver_error(self, quantity: str, mean: float) -> float:
        """How much of a mean may be the solver's noise, to which no rate must be fitted."""
        # Someone else's estimator is measured as it is, wherever its solver stops.
        if not self.cell.learner.has_fast_path:
            return 0.0
        if quantity == "deviation":
            return 2 * float(np.nan_to_num(self["fit_error"]).mean())
        if quantity not in ("distance", "loss_change", "paired_gap"):
            return 0.0
        # A change of loss is taken to be as uncertain, relatively, as the distance behind it.
        distance = np.nansum(self["distance"])
        return float(abs(mean) * np.nansum(self["error"]) / distance) if distance else 0.0

    def _intervals(self, quantity: str) -> tuple[Interval, Interval]:
        values = self["signed_mean"][:, None] if quantity == "rademacher" else self.values(quantity)
        values = values[~np.isnan(values).all(axis=1)]
        mean = intervals.mean_interval(np.nanmean(values, axis=1))
        # Pairs that share a sample are dependent, so each trial gives one to the quantile.
        one_each = values[np.arange(len(values)), np.isnan(values).argmin(axis=1)]
        quantile = intervals.quantile_interval(one_each, 1 - self.delta)
        if quantity == "rademacher":
            mean, quantile = (Interval(*np.multiply(self.radius, i)) for i in (mean, quantile))
        elif quantity == "deviation" and mean.value > 0:
            error, bias = intervals.jackknife(self["deviations"].mean(axis=0))
            times = quantile.value / mean.value
            mean, quantile = (
                mean.widened(error, bias),
                quantile.widened(times * error, times * bias),
            )
        elif quantity in ("gap", "deformed_gap"):
            # All trials share their test points, so this error does not average out.
            error = intervals.Z * float(self["risk_error"].mean())
            mean, quantile = mean.widened(error), quantile.widened(error)
        blur = self._solver_error(quantity, mean.value)
        mean, quantile = mean.padded(blur), quantile.padded(blur)
        if "gap" not in quantity:
            mean, quantile = (i._replace(low=float(np.maximum(i.low, 0))) for i in (mean, quantile))
        return mean, quantile

    def summary(self) -> list[dict[str, Any]]:
        rows = []
        for quantity in QUANTITIES:
            values = self.values(quantity)
            if np.isnan(values).all():
                continue
            mean, quantile = self._intervals(quantity)
            row: dict[str, Any] = {"quantity": quantity, "max": np.nanmax(values)}
            row |= dict(zip(("mean", "mean_low", "mean_high"), mean, strict=True))
            row |= dict(zip(("quantile", "quantile_low", "quantile_high"), quantile, strict=True))
            rows.append(row | {"trials": int((~np.isnan(values).all(axis=1)).sum())})
        return rows

    def efron_stein(self) -> Interval | None:
        """E‖h_S − E h_S‖² over (n/2)·E‖Δ‖², which is at most 1 in a Hilbert space."""
        usable = ~np.isnan(self["distance"]).all(axis=1)
        squares = self["deviations"][usable] ** 2
        bottom = self.cell.n / 2 * np.nanmean(self["distance"][usable] ** 2, axis=1)
        if not (bottom.any() and squares.mean() > 0) or self._solver_error("distance", 1.0) >= 1:
            return None
        # The centre's own variance, 1/m of that of one fit, is part of each measured square.
        share = 1 + 1 / sum(group["count"] for group in self.records.pilot)
        error, _ = intervals.jackknife(squares.mean(axis=0))
        return intervals.ratio_interval(squares[:, 0] / share, bottom, error)
