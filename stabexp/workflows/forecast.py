"""`forecast`: what a study would measure, from the distribution alone."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from stabexp.adapters import intake
from stabexp.analysis.forecasts import Forecaster, rows_of
from stabexp.analysis.tables import study_table
from stabexp.data.perturbations import Perturbation, as_perturbation
from stabexp.engine import source
from stabexp.engine.design import Design, check_memory
from stabexp.engine.plan import make_plan
from stabexp.engine.seeds import root_seed
from stabexp.errors import check_number
from stabexp.execution.guard import guarded
from stabexp.norms.choice import NormChoice, norm_at
from stabexp.workflows.measure import check_delta, check_sizes, default_data


def forecast(
    learner: Any,
    data: Any,
    sizes: Iterable[int],
    *,
    delta: float = 0.05,
    rng: Any = 0,
    a: float = 2.0,
    norm: NormChoice = "auto",
    perturbation: str | Perturbation = "replace",
    points: Any = None,
) -> pd.DataFrame:
    """Predict the distance, the deviation and the gaps, to first order in 1/n. It is no bound.

    Parameters
    ----------
    All are as in `measure`, whose `Study.forecast` is this table.

    Returns
    -------
    A line for each learner, size and quantity, with its `mean`, root mean square (`rms`) and
    1 − δ `quantile`. Where one is not known, `reason` says why.

    Examples
    --------
    >>> import stabexp
    >>> table = stabexp.forecast(stabexp.RERMRegressor(), stabexp.SyntheticRegression(), [100, 400])
    >>> one, other = table.query("quantity == 'deviation'")["mean"]
    >>> round(one / other)
    2
    """
    sizes, change = check_sizes(sizes), as_perturbation(perturbation)
    change._check(sizes[0])
    forecaster = Forecaster(check_delta(delta), check_number("a", a, 1))
    estimators = intake.at_sizes(learner, sizes, change._rows_lost)
    sources = source.at_sizes(
        default_data(estimators) if data is None else data, sizes, root_seed(rng)
    )
    design = Design(estimators, sources, norm_at(norm, points), change, points=points)
    check_memory(design, 1)
    with guarded():
        lines = [
            row | {"learner": cell.name, "n": cell.n}
            for cell in make_plan(design).cells
            for row in rows_of(forecaster(cell))
        ]
    return study_table("forecast", lines)
