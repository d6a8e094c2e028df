"""A user's own loss: the public `Loss`, and its translation into a loss of the score.

The constants of the bounds follow from convexity. On an interval, a convex function and the size
of its slope are both largest at an end. Where a function overflows, a constant is infinite.
"""

import math
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, field
from typing import Self, TypeAlias

import numpy as np

from stabexp._types import Array
from stabexp.errors import InputError, check_choice, check_number
from stabexp.theory import losses
from stabexp.theory.loss_checks import Function, LossChecker, Range, evaluate

_KINKS = {"residual": 0.0, "margin": 1.0}

# Results know a loss by its name, so one of these gets the prefix "custom".
_BUILT_IN_NAMES = (*losses.LOSSES, "poisson", "multinomial", "zero_one", "brier", "log_loss")

# A loss remembers its functions' results at these points, so that it can tell if they change.
_SIZES = np.array([1e-3, 0.03, 0.2, 0.55, 0.9, 0.99, 1.1, 1.7, 3, 8, 30, 1e3, 1e6])
SAMPLE_POINTS = np.concatenate([-_SIZES, [0, 1], _SIZES])

# A slope counts as bounded if it does not grow between these two distances from 0.
_FAR = 1e30
_FURTHEST = 1e60

_PULL_DISTANCES = np.geomspace(1e-6, 1e12, 18_001)  # neighbours differ by 0.23%


@dataclass(frozen=True, eq=False, repr=False)
class Loss:
    """Your own convex loss, accepted wherever the name of a loss is.

    The functions work elementwise on one array: the residuals u − y of the scores u, or the
    margins y·u for the labels y = ±1. They are checked against each other at once, and the
    constants of the bounds are derived from them.

    Parameters
    ----------
    name : str
        What results call the loss. The name of a built-in loss gets the prefix "custom".
    value : callable
        The loss. It must be convex, and never negative.
    slope : callable
        Its derivative. At a kink, it may be any number between the slopes on the two sides.
    curvature : callable, optional
        Its second derivative, which may jump. Without it, the loss must be linear on each side of
        one kink, at the residual 0 or at the margin 1. Forecasts need it.
    of : {"residual", "margin"}, default "residual"
        "residual" is for regression, and "margin" for two classes.
    max_curvature : float, optional
        A bound on the curvature. SGD's bounds for smooth losses need it.

    Examples
    --------
    >>> import numpy as np
    >>> import stabexp
    >>> pinball = stabexp.Loss(
    ...     "pinball",
    ...     value=lambda r: np.maximum(-0.9 * r, 0.1 * r),
    ...     slope=lambda r: np.where(r < 0, -0.9, 0.1),
    ... )
    >>> problem = stabexp.Problem(n=100, d=2, feature_bound=1, target_bound=1)
    >>> round(stabexp.RERMRegressor(pinball, lam=0.5).stability(problem).alpha, 6)
    0.018
    """

    name: str
    value: Function
    slope: Function
    curvature: Function | None = None
    _: KW_ONLY
    of: str = "residual"
    max_curvature: float | None = None
    _checked_range: Range = field(init=False)
    _sample_results: Array = field(init=False)

    def __post_init__(self) -> None:
        self._check_arguments()
        checker = LossChecker(
            name=self.name,
            argument=self.of,
            kink=_KINKS[self.of],
            value=self.value,
            slope=self.slope,
            curvature=self.curvature,
            max_curvature=self.max_curvature,
        )
        object.__setattr__(self, "_checked_range", checker.check())
        object.__setattr__(self, "_sample_results", self._results_at_sample_points())

    def __repr__(self) -> str:
        return f"Loss({self.name!r}, of={self.of!r})"

    def __deepcopy__(self, memo: object) -> Self:
        """A loss equals only itself, so the clone of an estimator must share it."""
        return self

    def _check_arguments(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise InputError(f"The first argument of Loss is its name, but it is {self.name!r}.")
        check_choice("of", self.of, _KINKS)
        functions: dict[str, object] = {"value": self.value, "slope": self.slope}
        if self.curvature is not None:
            functions["curvature"] = self.curvature
        for role, function in functions.items():
            if not callable(function):
                raise InputError(
                    f"The {role} of the loss {self.name!r} must be a function of an array of "
                    f"{self.of}s, but it is {function!r}."
                )
        if self.max_curvature is None:
            return
        check_number("max_curvature", self.max_curvature)
        if self.curvature is None:
            raise InputError(
                f"The loss {self.name!r} has a max_curvature but no curvature. Give both for a "
                "smooth loss, and neither for one with a kink."
            )

    def _results_at_sample_points(self) -> Array:
        points = np.clip(SAMPLE_POINTS, *self._checked_range)
        functions = (self.value, self.slope, self.curvature)
        return np.array([evaluate(f, points) for f in functions if f is not None])

    def _of_score(self) -> "UserLoss":
        """The loss as the rest of the package uses it, provided that it is still as checked."""
        results = self._results_at_sample_points()
        # Another machine of a cluster may round differently.
        allowance = 1e-9 * (np.abs(results) + np.median(np.abs(results), axis=1, keepdims=True))
        if not (np.abs(results - self._sample_results) <= allowance).all():
            raise InputError(
                f"The functions of the loss {self.name!r} have changed since it was made, probably "
                "because they read a variable that has changed. Make each Loss inside a function "
                "that takes that variable as an argument."
            )
        return UserLoss(definition=self)


# What a user may give for a loss of the score.
LossLike: TypeAlias = str | Loss


@dataclass(frozen=True, kw_only=True)
class UserLoss(losses.Loss):
    """A user's `Loss` as a function of the score and the target.

    It claims nothing about its higher derivatives, so it gets the solvers whose certificates rest
    on convexity and the penalty alone.
    """

    definition: Loss

    @property
    def name(self) -> str:  # type: ignore[override]
        name = self.definition.name
        return f"custom {name}" if name in _BUILT_IN_NAMES else name

    @property
    def margin(self) -> bool:  # type: ignore[override]
        return self.definition.of == "margin"

    @property
    def max_curvature(self) -> float | None:  # type: ignore[override]
        given = self.definition.max_curvature
        return None if given is None else float(given)

    @property
    def is_smooth(self) -> bool:
        return self.definition.curvature is not None

    @property
    def identity(self) -> Hashable:
        return self.name, self.margin, self.definition._sample_results[0].tobytes()

    def value(self, u: Array, y: Array) -> Array:
        return self._value_at(self._argument(u, y))

    def slope(self, u: Array, y: Array) -> Array:
        slopes = evaluate(self.definition.slope, self._argument(u, y))
        return np.asarray(y * slopes) if self.margin else slopes

    def curvature(self, u: Array, y: Array) -> Array:
        assert self.definition.curvature is not None
        points = self._argument(u, y)
        curvatures = evaluate(self.definition.curvature, points)
        overflowed = ~np.isfinite(curvatures)
        if overflowed.any():
            curvatures[overflowed & self._is_on_linear_tail(points)] = 0
        return curvatures

    def derivatives(self, u: Array, y: Array) -> tuple[Array, Array]:
        """These are asked for only where a solver has to go on from, so they must be finite."""
        slopes, curvatures = super().derivatives(u, y)
        overflowed = ~(np.isfinite(slopes) & np.isfinite(curvatures))
        if overflowed.any():
            point = self._argument(u, y)[overflowed][0]
            raise InputError(
                f"The slope or the curvature of the loss {self.name!r} is not finite at the "
                f"{self.definition.of} {point:.6g}. Scale the data, or write the loss in a form "
                "that does not overflow."
            )
        return slopes, curvatures

    def box(self, y: Array) -> tuple[Array, Array]:
        """The loss is its value at the kink plus the largest θ·(y − u), with θ minus a slope."""
        left, right = self._slopes_beside_kink()
        signs = y if self.margin else np.ones(np.shape(y))
        ends = (-left * signs, -right * signs)
        return np.minimum(*ends), np.maximum(*ends)

    def lipschitz(self, U: float, Y: float) -> float:
        reach = self._reach(U, Y)
        if not self.is_smooth:
            left, right = self._slopes_beside_kink()
            return abs(left) if reach < _KINKS[self.definition.of] else max(abs(left), abs(right))
        if reach <= _FAR:
            return self._largest_slope(reach)
        furthest = self._largest_slope(_FURTHEST)
        if furthest <= self._largest_slope(_FAR) * (1 + 1e-12):
            return furthest
        return self._largest_slope(reach) if reach <= _FURTHEST else math.inf

    def largest(self, U: float, Y: float) -> float:
        reach = self._reach(U, Y)
        if not reach < math.inf:
            return math.inf
        return max(float(self._value_at(np.array([-reach, reach])).max()), 0.0)

    def pull(self, Y: float) -> float:
        """The supremum of reach·|slope(t)| − t·slope(t) over all t, rounded upward.

        Here t is the residual or the margin, and `reach` is its largest size at the score 0.
        """
        reach = self._reach(0, Y)
        if not self.is_smooth:
            return self.lipschitz(0, Y) * (1.0 if self.margin else reach)
        at_origin = self.largest(0, Y)  # by convexity the pull is never above this
        low, high = self.definition._checked_range
        if reach > min(-low, high):
            return at_origin
        points = np.concatenate([-_PULL_DISTANCES[::-1], [0], _PULL_DISTANCES])
        points = np.clip(points * (reach or 1.0), low, high)
        slopes = evaluate(self.definition.slope, points)
        # Between two points the slope lies between its two values, and a corner is the worst.
        pulls = [
            float(np.max(reach * np.abs(slope) - point * slope))
            for point in (points[:-1], points[1:])
            for slope in (slopes[:-1], slopes[1:])
        ]
        # Beyond an end T, only a loss that is still falling can pull. Then |u| ≤ 2|t|, and
        # |t·slope(t)| ≤ 2·value(t/2) ≤ 2·value(T/2).
        for end in (0, -1):
            if points[end] * slopes[end] < 0:
                pulls.append(4 * float(self._value_at(np.array([points[end] / 2]))[0]))
        return min(max(*pulls, 0.0), at_origin)

    def _argument(self, u: Array, y: Array) -> Array:
        return np.asarray(y * u if self.margin else u - y)

    def _reach(self, U: float, Y: float) -> float:
        """The largest size of the margin or the residual."""
        return U if self.margin else U + Y

    def _slopes_beside_kink(self) -> tuple[float, float]:
        kink = _KINKS[self.definition.of]
        left, right = evaluate(self.definition.slope, [kink - 1, kink + 1])
        return float(left), float(right)

    def _largest_slope(self, reach: float) -> float:
        # The ends would do, but an overflow inside a formula can send a slope back to 0 far out.
        distances = np.minimum([reach, *np.abs(self.definition._checked_range), *_SIZES], reach)
        sizes = np.abs(evaluate(self.definition.slope, [-distances, distances]))
        return math.inf if np.isnan(sizes).any() else float(sizes.max())

    def _value_at(self, points: Array) -> Array:
        """The value. Where its formula overflows, it is continued exactly or is infinite."""
        values = evaluate(self.definition.value, points)
        overflowed = ~np.isfinite(values)
        if overflowed.any():
            far = points[overflowed]
            edges = np.clip(far, *self.definition._checked_range)
            with np.errstate(all="ignore"):
                rises = evaluate(self.definition.slope, edges) * (far - edges)
            continued = evaluate(self.definition.value, edges) + rises
            otherwise = np.where(np.isnan(far), np.nan, np.inf)
            values[overflowed] = np.where(self._is_on_linear_tail(far), continued, otherwise)
        return values

    def _is_on_linear_tail(self, points: Array) -> Array:
        """Whether the slope is still as at the edge of the checked range, as that of log cosh is.

        A convex function is linear between two points of equal slope.
        """
        edges = np.clip(points, *self.definition._checked_range)
        slopes = evaluate(self.definition.slope, points)
        return np.asarray((points != edges) & (slopes == evaluate(self.definition.slope, edges)))
