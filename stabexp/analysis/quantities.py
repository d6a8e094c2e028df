"""The definition of each measured quantity: the built-in ones in `_ALL`, and a user's own."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.analysis.draws import Draws
from stabexp.analysis.measurands import (
    Complexity,
    Deviation,
    Distance,
    EstimationError,
    Gap,
    Limits,
    Measurand,
    OfPair,
    OverTestPoints,
)
from stabexp.engine.pair import ForEachPair, Pair
from stabexp.engine.pairs import PairFunction, Pairs
from stabexp.errors import InputError

_POINT_GROUPS = 20  # into which the test points are split, to estimate the error of their mean
_LARGEST_RELATIVE_ERROR = 1e-3  # of a quantity whose dependence on the distance is unknown
_SKEW_OF_NORMS = 1.5
_TINY = 1e-300  # stands in for a distance of 0 as a divisor


@dataclass(frozen=True)
class Quantity:
    """A number of your own for each pair of fits, measured as `distance` is.

    Parameters
    ----------
    name : str
        Its column in `pairs`, and its name in `summary`, `rates`, claims and `plot`.
    function : callable
        A function from a `Pair` to one finite number.
    label : str, optional
        What figures call it; by default its name.

    Examples
    --------
    >>> import stabexp
    >>> def largest(pair):
    ...     return abs(pair.before(pair.X) - pair.after(pair.X)).max()
    >>> mine = stabexp.Quantity("largest", largest)
    >>> study = stabexp.measure(stabexp.RERMRegressor(), sizes=[50], trials=9, quantities=[mine])
    >>> len(study.pairs["largest"])
    9
    """

    name: str
    function: Callable[[Pair], Any]
    _: KW_ONLY
    label: str | None = None

    def __post_init__(self) -> None:
        texts = {"name": self.name}
        if self.label:
            texts["label"] = self.label
        for what, text in texts.items():
            if not isinstance(text, str) or not text.strip():
                raise InputError(f"A quantity's {what} must be some text, but it is {text!r}.")
        if not callable(self.function):
            raise InputError(
                f"The quantity {self.name!r} needs a function of a pair, "
                "such as lambda pair: pair.distance ** 2."
            )


def user_measurand(name: str, label: str | None, function: Callable[[Pair], Any]) -> OfPair:
    """The definition of a user's quantity, whose sign, range and units are all unknown."""
    if not label:
        label = name
    return OfPair(
        name=name,
        label=label,
        title=label,
        reading="The mean over the pairs. Brackets hold the slope’s 95% interval.",
        units=(),
        signed=True,
        optional=True,
        function=PairFunction(ForEachPair(name, function)),
        errors=_relative_errors,
        grows_with_distance=False,
    )


def measured_quantities(info: Mapping[str, Any]) -> dict[str, Measurand]:
    """The quantities that a study measured, from its `info`."""
    measured = {name: quantity for name, quantity in QUANTITIES.items() if not quantity.optional}
    for name, label in info.get("quantities", {}).items():
        if label is None:
            measured[name] = QUANTITIES[name]
        else:  # a result keeps the label of a user's quantity, and not its function
            measured[name] = user_measurand(name, label, lambda _: None)
    return measured


def _distance_errors(draws: Draws, limits: Limits, values: Array) -> Array:
    return draws.distance_error


def _squared_distance_errors(draws: Draws, limits: Limits, values: Array) -> Array:
    return np.asarray(2 * draws.distance * draws.distance_error)


def _loss_errors(draws: Draws, limits: Limits, values: Array) -> Array:
    return limits.lipschitz * draws.distance_error + draws.loss_rounding


def _relative_errors(draws: Draws, limits: Limits, values: Array) -> Array:
    """The relative error of the squared distance, capped since the values may not depend on it."""
    relative_error = 2 * draws.distance_error / np.maximum(draws.distance, _TINY)
    return np.asarray(np.abs(values) * np.minimum(relative_error, _LARGEST_RELATIVE_ERROR))


def _loss_change(pairs: Pairs) -> Array:
    """The largest absolute change of loss, over the test points and the changed examples."""
    on_changed_examples = np.abs(pairs.loss_rises).max(axis=(1, 2))
    return np.asarray(np.maximum(pairs.loss_changes.max(axis=1), on_changed_examples))


def _mean_loss_change(pairs: Pairs) -> Array:
    """The mean absolute change of loss in each group of test points, as (pairs, groups)."""
    changes = pairs.loss_changes
    if pairs.neighbourhood.sees_every_row:  # the mean is exact, and equal groups give it no error
        return np.repeat(changes.mean(axis=1, keepdims=True), _POINT_GROUPS, axis=1)
    return np.asarray(changes.reshape(len(changes), _POINT_GROUPS, -1).mean(axis=2))


def _prediction_change(pair: Pair) -> float:
    point = pair._test_point()
    return float(np.linalg.norm(pair.before(point) - pair.after(point)))


_DEVIATION = Deviation(
    name="deviation",
    label="deviation",
    title="How far a fit lies from the mean fit",
    reading="The spread of the fit over samples. A distance that falls as 1/n gives a slope of −½.",
    formula=r"$\Vert h_S - \mathrm{E}\,h_S\Vert$",
    units=("norm",),
    skew_allowed=_SKEW_OF_NORMS,
)
_ALL: tuple[Measurand, ...] = (
    Distance(
        name="distance",
        label="distance",
        title="How far {change} moves the fit",
        reading="Lower is more stable. A log-log slope of −1 against n is the 1/n rate of a fixed "
        "penalty. Brackets hold the slope’s 95% interval.",
        formula=r"$\Vert h_S - h_{S^i}\Vert$",
        units=("norm",),
        function=PairFunction(lambda pairs: pairs.distance),
        errors=_distance_errors,
        skew_allowed=_SKEW_OF_NORMS,
        largest=lambda limits: limits.diameter,
    ),
    OfPair(
        name="loss_change",
        label="change of loss",
        title="How far {change} moves the loss",
        reading="The largest change of loss at a test point, averaged over the pairs.",
        function=PairFunction(_loss_change),
        errors=_loss_errors,
        largest=lambda limits: limits.M,
    ),
    _DEVIATION,
    Complexity(
        name="rademacher",
        label="Rademacher complexity",
        title="Rademacher complexity of the ball of the measured radius",
        reading="The ball holds the fit in a share 1 − δ of the samples. Lower means a simpler "
        "class.",
        units=("norm",),
        deviation=_DEVIATION,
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
        needs_redraw=True,
        function=PairFunction(lambda pairs: pairs.loss_rises[:, 0].mean(axis=1)),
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
    EstimationError(
        name="estimation_error",
        label="estimation error",
        title="How far a fit lies from the population’s minimiser",
        reading="h* minimises the learner’s objective over the whole population. Unlike the "
        "deviation, this includes the fit’s bias. A fixed penalty gives a slope of −½.",
        formula=r"$\Vert h_S - h^*\Vert$",
        units=("norm",),
        skew_allowed=_SKEW_OF_NORMS,
        forecast_as="deviation",  # the bias is of second order
    ),
    OfPair(
        name="squared_distance",
        label="squared distance",
        title="The square of how far {change} moves the fit",
        reading="A distance that falls as 1/n gives a slope of −2.",
        units=("norm",),
        optional=True,
        function=PairFunction(lambda pairs: pairs.distance**2),
        errors=_squared_distance_errors,
        largest=lambda limits: limits.diameter * limits.diameter,
    ),
    OverTestPoints(
        name="mean_loss_change",
        label="average change of loss",
        title="Hypothesis stability: how far {change} moves the loss on average",
        reading="The absolute change of the loss, averaged over the test points and the pairs.",
        units=("loss",),
        optional=True,
        function=PairFunction(_mean_loss_change, _POINT_GROUPS),
        errors=_loss_errors,
        largest=lambda limits: limits.M,
    ),
    OfPair(
        name="prediction_change",
        label="change of prediction",
        title="How far {change} moves a prediction",
        reading="The absolute change of the output at one test point, drawn anew for each pair.",
        units=("outputs",),
        optional=True,
        function=PairFunction(ForEachPair("prediction_change", _prediction_change)),
        errors=_relative_errors,
    ),
)
QUANTITIES = {quantity.name: quantity for quantity in _ALL}
