"""A user's statistics: numbers that are computed from the fit on each sample."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from stabexp._types import Array, Estimator, Features
from stabexp.data import rows
from stabexp.engine.fitted import FittedSample
from stabexp.engine.pair import number_or_fault
from stabexp.engine.pairs import Fault
from stabexp.engine.seeds import fit_seed
from stabexp.engine.trials import BASE_FIT

# A function from the fitted model and its sample to one number.
Statistic: TypeAlias = Callable[[Estimator, Features, Array], Any]


def evaluate(
    statistics: Mapping[str, Statistic], base: FittedSample, faults: list[Fault]
) -> dict[str, float]:
    """The value of each statistic. One that gives no finite number is NaN, and adds a fault."""

    def on_sample(statistic: Statistic) -> object:
        return statistic(next(base.fit.estimators()), rows.copy(base.X), base.y.copy())

    seed = fit_seed(base.seed, "statistic")
    return {
        name: number_or_fault(partial(on_sample, statistic), seed, Fault(name, BASE_FIT), faults)
        for name, statistic in statistics.items()
    }
