"""Each quantity, defined once: those that are built in, and a user's own."""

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
    Gap,
    Limits,
    Measurand,
    OfPair,
    OverTestPoints,
)
from stabexp.engine.pair import ForEachPair, Pair
from stabexp.engine.pairs import PairFunction, Pairs
from stabexp.errors import InputError

_POINT_GROUPS = 20


@dataclass(frozen=True)
class Quantity:
    """A number of your own for each pair of fits, measured as `distance` is.

    Parameters
    ----------
    name : its column in `pairs`, and its name in `summary`, `rates`, claims and `plot`.
    function : from a `Pair` to one finite number.
    label : what figures call it; by default its name.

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
        for what, text in {"name": self.name, "label": self.label or self.name}.items():
            if not isinstance(text, str) or not text.strip():
                raise InputError(f"A quantity's {what} must be some text, but it is {text!r}.")
        if not callable(self.function):
            raise InputError(
                f"The quantity {self.name!r} needs a function of a pair, "
                "such as lambda pair: pair.distance ** 2."
            )


def defined(name: str, label: str | None, function: Callable[[Pair], Any]) -> OfPair:
    """Nothing is known of a user's quantity: not its sign, its range or its units."""
    return OfPair(
        name=name,
        label=label or name,
        title=label or name,
        reading="The mean over the pairs. Brackets hold the slope’s 95% interval.",
        units=(),
        signed=True,
        optional=True,
        function=PairFunction(ForEachPair(name, function)),
        errors=_relative_errors,
        grows_with_distance=False,
    )


def of_result(info: Mapping[str, Any]) -> dict[str, Measurand]:
    """Those that a study measured. A result keeps the label of a user's, and not its function."""
    found = {name: quantity for name, quantity in QUANTITIES.items() if not quantity.optional}
    for name, label in info.get("quantities", {}).items():
        found[name] = QUANTITIES[name] if label is None else defined(name, label, lambda _: None)
    return found


def _loss_errors(draws: Draws, limits: Limits, _: Array) -> Array:
    return limits.slope * draws.solver_error + draws.loss_rounding


def _relative_errors(draws: Draws, _: Limits, values: Array) -> Array:
    """As for the square of the distance, but at most 0.1%, since it may not depend on that."""
    share = 2 * draws.solver_error / np.maximum(draws.distance, 1e-300)
    return np.asarray(np.abs(values) * np.minimum(share, 1e-3))


def _loss_change(pairs: Pairs) -> Array:
    on_touched = np.abs(pairs.loss_rises).max(axis=(1, 2))
    return np.asarray(np.maximum(pairs.loss_moves.max(axis=1), on_touched))


def _mean_loss_change(pairs: Pairs) -> Array:
    moves = pairs.loss_moves
    if pairs.around.sees_every_row:
        return np.repeat(moves.mean(axis=1, keepdims=True), _POINT_GROUPS, axis=1)
    return np.asarray(moves.reshape(len(moves), _POINT_GROUPS, -1).mean(axis=2))


def _prediction_change(pair: Pair) -> Any:
    point = pair._test_point()
    return np.linalg.norm(pair.before(point) - pair.after(point))


_DEVIATION = Deviation(
    name="deviation",
    label="deviation",
    title="How far a fit lies from the mean fit",
    reading="The spread of the fit over samples. A distance that falls as 1/n gives a slope of −½.",
    formula=r"$\Vert h_S - \mathrm{E}\,h_S\Vert$",
    units=("norm",),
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
        errors=lambda draws, *_: draws.solver_error,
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
    OfPair(
        name="squared_distance",
        label="squared distance",
        title="The square of how far {change} moves the fit",
        reading="A distance that falls as 1/n gives a slope of −2.",
        units=("norm",),
        optional=True,
        function=PairFunction(lambda pairs: pairs.distance**2),
        errors=lambda draws, *_: 2 * draws.distance * draws.solver_error,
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
