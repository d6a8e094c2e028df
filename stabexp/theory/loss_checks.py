"""Checks that a user's functions are a convex loss and its derivatives.

Every bound rests on those properties, so they are tested on some thousands of points between
−10¹² and 10¹². That finds mistakes, but it is no proof. All tests allow for the rounding in the
user's functions, and none needs a derivative that the user did not give.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from stabexp._types import Array
from stabexp.errors import InputError, one_line

Function: TypeAlias = Callable[[Array], ArrayLike]

_DISTANCES = np.geomspace(1e-9, 1e12, 2101)  # neighbours differ by 2.3%
_NEAR = 30.0  # within this distance of 0, only an overflow excuses a result that is not finite
_ROUNDING = 1e-13  # relative to the terms of a formula
_CURVATURE_TOLERANCE = 1e-3  # relative to the rise of the slope
_PIECES = 16  # into which a doubtful interval is cut
_MOST_INTERVALS = 64  # that are cut at one time


class Range(NamedTuple):
    low: float
    high: float


def evaluate(function: Function, points: ArrayLike) -> Array:
    """The function at points of any shape. It gets a flat copy of them, and may overflow."""
    shaped = np.asarray(points, dtype=float)
    try:
        with np.errstate(all="ignore"):
            values = np.array(function(shaped.flatten()), dtype=float)
    except OverflowError:  # Python's own arithmetic raises this, where NumPy's gives infinity
        if shaped.size == 1:
            return np.full(shaped.shape, np.nan)
        values = np.array([evaluate(function, point) for point in shaped.flat])
    if values.ndim == 0:  # a constant
        return np.full(shaped.shape, values)
    return values.reshape(shaped.shape)


@dataclass(frozen=True)
class LossChecker:
    """Each check raises an InputError with the point at which the loss fails, and the remedy."""

    name: str
    argument: str  # "residual" or "margin"
    kink: float  # where a loss without a curvature has its kink
    value: Function
    slope: Function
    curvature: Function | None
    max_curvature: float | None

    def check(self) -> Range:
        """Run all the checks, and return the range in which the functions could be checked."""
        around_zero = np.concatenate([-_DISTANCES, [0], _DISTANCES])
        points = np.concatenate([around_zero, self.kink + around_zero, np.arange(-999, 1000) / 100])
        points = np.unique(points.round(12))
        for role in ("value", "slope", "curvature"):
            function = getattr(self, role)
            if function is not None:
                self._check_elementwise(role, function)
                points = self._before_overflow(role, function, points)

        value_noise = _noise_floor(self.value, points)
        slope_noise = _noise_floor(self.slope, points)
        self._check_convex(points, value_noise)
        self._check_not_negative(points, value_noise)
        # Wide intervals leave no point out, and narrow ones show a small error.
        starts = np.tile(points[:-1], 3)
        widths = np.outer([1, 1e-2, 1e-4], np.diff(points)).ravel()
        ends = np.concatenate([points[1:], (starts + widths)[len(points) - 1 :]])
        self._check_slope(starts, ends, value_noise, slope_noise)
        if self.curvature is None:
            self._check_one_kink(points)
        else:
            visited = self._check_curvature(self.curvature, starts, ends, slope_noise)
            self._check_max_curvature(self.curvature, visited)
        return Range(float(points[0]), float(points[-1]))

    def _fail(self, fault: str, point: float, detail: str, remedy: str) -> NoReturn:
        place = f"at the {self.argument} {round(point, 12) + 0.0:.6g}"
        raise InputError(f"The loss {self.name!r} {fault}: {place}, {detail}. {remedy}")

    def _check_elementwise(self, role: str, function: Function) -> None:
        points = np.array([-0.3, 0.02, 0.1, 0.4])
        start = f"The {role} of the loss {self.name!r}"
        remedy = (
            "It gets one array, and must give one number for each entry: write np.where or "
            "np.maximum in place of if or max, and take no sum or mean."
        )
        try:
            together = evaluate(function, points)
            apart = np.array([evaluate(function, point) for point in points])
        except Exception as error:
            raise InputError(
                f"{start} fails on the array {points.tolist()} ({one_line(error)}). {remedy}"
            ) from error
        differs = ~np.isclose(together, apart, rtol=1e-9, atol=0, equal_nan=True)
        if differs.any():
            k = np.argmax(differs)
            raise InputError(
                f"{start} is not elementwise: at the {self.argument} {points[k]:g} it gives "
                f"{apart[k]:.6g} alone, and {together[k]:.6g} among other points. {remedy}"
            )

    def _before_overflow(self, role: str, function: Function, points: Array) -> Array:
        """The points within half the distance at which the function overflows, on either side."""
        try:
            values = evaluate(function, points)
        except Exception as error:
            raise InputError(
                f"The {role} of the loss {self.name!r} fails on an array of {self.argument}s from "
                f"{points[0]:.3g} to {points[-1]:.3g} ({one_line(error)}). Define it for all "
                "numbers."
            ) from error
        is_kept = np.ones(len(points), dtype=bool)
        for side in (-1, 1):
            failures = np.flatnonzero(~np.isfinite(values) & (side * points >= 0))
            if not failures.size:
                continue
            k = failures[np.argmin(np.abs(points[failures]))]
            point = points[k]
            if point == 0 or (abs(point) <= _NEAR and not _overflows(function, point)):
                remedy = "Define it for all numbers, and smooth the loss where that is impossible."
                self._fail("is not finite", point, f"its {role} is {values[k]}", remedy)
            is_kept &= side * points <= abs(point) / 2  # digits are lost before the overflow
        return np.asarray(points[is_kept])

    def _check_convex(self, points: Array, noise: float) -> None:
        values = evaluate(self.value, points)
        widths = np.diff(points)
        share = widths[:-1] / (widths[:-1] + widths[1:])
        chords = (1 - share) * values[:-2] + share * values[2:]
        sizes = np.abs(values[:-2]) + np.abs(values[2:])
        sizes += np.abs(points[1:-1] * (values[2:] - values[:-2])) / (widths[:-1] + widths[1:])
        excess = values[1:-1] - chords - noise - _ROUNDING * sizes
        if (excess > 0).any():
            k = _most_readable(points[1:-1], excess > 0)
            detail = f"its value lies above the chord from {points[k]:.6g} to {points[k + 2]:.6g}"
            remedy = (
                "The bounds need a convex loss. To measure gaps in this one without bounds, give "
                "measure a plain function, loss=function(y_true, y_predicted)."
            )
            self._fail("is not convex", points[k + 1], detail, remedy)

    def _check_not_negative(self, points: Array, noise: float) -> None:
        point, depth = _highest(lambda points: -evaluate(self.value, points), points)
        if depth > noise:
            values = evaluate(self.value, points)
            if (values < -noise).any():
                point = points[_most_readable(points, values < -noise)]
            detail = f"its value is {evaluate(self.value, point):.6g}"
            remedy = "Add a constant, or cut it off with np.maximum, so that it is never below 0."
            self._fail("is negative", point, detail, remedy)

    def _check_slope(
        self, starts: Array, ends: Array, value_noise: float, slope_noise: float
    ) -> None:
        """A convex function's rise over an interval lies between what its two end slopes give."""
        bounds = np.stack([starts, ends])
        values = evaluate(self.value, bounds)
        slopes = evaluate(self.slope, bounds)
        widths = ends - starts
        rises = values[1] - values[0]
        sizes = (np.abs(values) + np.abs(bounds * slopes)).sum(axis=0)
        allowance = value_noise + slope_noise * widths + _ROUNDING * sizes
        excess = np.maximum(slopes[0] * widths - rises, rises - slopes[1] * widths)
        if (excess > allowance).any():
            k = _most_readable(starts, excess > allowance)
            detail = (
                f"the slope is {slopes[0, k]:.6g}, but the value changes at the rate "
                f"{rises[k] / widths[k]:.6g}"
            )
            formula = "y·u" if self.argument == "margin" else "u − y"
            remedy = f"Give the derivative of the value in the {self.argument} {formula}."
            self._fail("has a slope that disagrees with its value", starts[k], detail, remedy)

    def _check_one_kink(self, points: Array) -> None:
        remedy = (
            f"Without a curvature it must be linear on each side of a kink at the {self.argument} "
            f"{self.kink:g}. Give the curvature of a smooth loss, and smooth any other kink."
        )
        sides = evaluate(self.slope, [self.kink - 1, self.kink + 1])
        slopes = evaluate(self.slope, points)
        expected = np.where(points < self.kink, sides[0], sides[1])
        differs = ~np.isclose(slopes, expected, rtol=_ROUNDING, atol=0) & (points != self.kink)
        if differs.any():
            k = _most_readable(points, differs)
            other = self.kink + np.sign(points[k] - self.kink)
            detail = f"its slope is {slopes[k]:.6g}, but at {other:g} it is {expected[k]:.6g}"
            self._fail("is not piecewise linear", points[k], detail, remedy)
        if not sides[0] < sides[1]:
            self._fail("has no kink", self.kink, f"its slope stays {sides[0]:.6g}", remedy)

    def _check_curvature(
        self, curvature: Function, starts: Array, ends: Array, slope_noise: float
    ) -> Array:
        """The slope's rise over an interval must lie between what its two end curvatures give.

        A peak of the curvature inside an interval also breaks that, so a doubtful interval is cut
        into pieces. A peak then dissolves, a wrong curvature spoils most pieces, and a kink stays
        in one piece however short that is. The result is all the points that were visited.
        """
        fault = "has a curvature that disagrees with its slope"
        bounds = np.stack([starts, ends])
        visited = []
        for depth in range(16):
            visited.append(bounds)
            slopes = evaluate(self.slope, bounds)
            curvatures = evaluate(curvature, bounds)
            widths = bounds[1] - bounds[0]
            rises = slopes[1] - slopes[0]
            least = curvatures.min(axis=0) * widths
            most = curvatures.max(axis=0) * widths
            sizes = (np.abs(slopes) + np.abs(bounds * curvatures)).sum(axis=0)
            allowance = slope_noise + _ROUNDING * sizes + _CURVATURE_TOLERANCE * np.abs(rises)
            excess = np.maximum(least - rises, rises - most) / (allowance + 1e-300)
            is_doubtful = excess > 1
            if not is_doubtful.any():
                break

            if depth >= 2:
                is_spoilt = is_doubtful.reshape(-1, _PIECES).all(axis=1).repeat(_PIECES)
                if is_spoilt.any():
                    k = _most_readable(bounds[0], is_spoilt)
                    detail = (
                        f"the curvature is {curvatures[0, k]:.6g}, but the slope changes at the "
                        f"rate {rises[k] / widths[k]:.6g}"
                    )
                    self._fail(fault, bounds[0, k], detail, "Give the derivative of the slope.")
            is_jump = is_doubtful & (widths <= 1e-13 * (1 + np.abs(bounds[0])))
            if is_jump.any():
                k = _most_readable(bounds[0], is_jump)
                remedy = (
                    "Leave the curvature out if the loss is linear on each side of a kink at "
                    f"{self.kink:g}, and otherwise smooth the kink."
                )
                self._fail(fault, bounds[0, k], "the slope jumps", remedy)

            worst = np.argsort(-excess, kind="stable")[:_MOST_INTERVALS]
            worst = worst[is_doubtful[worst]]
            worst = np.append(worst, _most_readable(bounds[0], is_doubtful))
            cuts = np.linspace(bounds[0, worst], bounds[1, worst], _PIECES + 1, axis=1)
            bounds = np.stack([cuts[:, :-1].ravel(), cuts[:, 1:].ravel()])
        return np.unique(np.hstack(visited))

    def _check_max_curvature(self, curvature: Function, points: Array) -> None:
        if self.max_curvature is None:
            return
        point, largest = _highest(lambda points: evaluate(curvature, points), points)
        if largest > self.max_curvature * (1 + 1e-9):
            is_largest = evaluate(curvature, points) >= largest
            if is_largest.any():
                point = points[_most_readable(points, is_largest)]
            detail = f"its curvature is {largest:.10g}"
            remedy = "Raise max_curvature, or leave it out if the curvature has no bound."
            self._fail(f"exceeds max_curvature={self.max_curvature:.10g}", point, detail, remedy)


def _overflows(function: Function, point: float) -> bool:
    """Whether the function fails here only because a term leaves the range of the floats."""
    try:
        with np.errstate(all="ignore", over="raise", under="raise"):
            function(np.array([point]))
    except ArithmeticError:
        return True
    return False


def _noise_floor(function: Function, points: Array) -> float:
    """The absolute rounding error to expect where the terms of a formula cancel.

    A formula such as c²(√(1 + (r/c)²) − 1) then moves in steps of c²·2⁻⁵², and they can be seen.
    """
    values = evaluate(function, points)
    largest = np.abs(values).max()
    steps = np.abs(np.diff(values))
    smallest_step = steps[steps > 0].min(initial=1e-15 * largest)
    left, middle, right = np.abs(evaluate(function, np.clip([-1, 0, 1], points[0], points[-1])))
    return float(8 * smallest_step + 1e-9 * (middle + min(left, right)) + 1e-14 * min(largest, 1))


def _highest(function: Callable[[Array], Array], points: Array) -> tuple[float, float]:
    """The place and the height of a function's maximum, found by zooming in on the best point."""
    for _ in range(4):
        values = function(points)
        k = int(np.argmax(values))
        best = points[k]
        height = values[k]
        closer = np.linspace(points[max(k - 1, 0)], points[min(k + 1, len(points) - 1)], 65)
        points = np.union1d(closer, [best])
    return float(best), float(height)


def _most_readable(points: Array, fails: Array) -> int:
    """The index of the failing point whose size is nearest to 2, to quote in a message."""
    distances = np.abs(np.log((np.abs(points) + 1e-300) / 2))
    return int(np.argmin(np.where(fails, distances, np.inf)))
