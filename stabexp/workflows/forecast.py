"""`forecast`: what a study would measure, from the distribution alone."""

from collections.abc import Iterable, Mapping

import pandas as pd

from stabexp._types import DataLike, LearnerLike, SeedLike
from stabexp.adapters import intake
from stabexp.analysis.forecasts import Forecaster, rows_of
from stabexp.analysis.tables import build_table
from stabexp.data.perturbations import Perturbation, as_perturbation
from stabexp.engine import source
from stabexp.engine.design import Design, check_memory
from stabexp.engine.plan import make_plan
from stabexp.engine.seeds import root_seed
from stabexp.engine.source import DistributionLike
from stabexp.errors import check_number
from stabexp.execution.guard import guarded
from stabexp.norms.choice import NormChoice, norm_at
from stabexp.workflows.arguments import check_delta, check_sizes, default_data


def forecast(
    learner: LearnerLike | Mapping[str, LearnerLike],
    data: DistributionLike | None,
    sizes: Iterable[int],
    *,
    delta: float = 0.05,
    rng: SeedLike = 0,
    a: float = 2.0,
    norm: NormChoice = "auto",
    perturbation: str | Perturbation = "replace",
    points: DataLike | None = None,
) -> pd.DataFrame:
    """Predict the distance, the deviation and the gaps, to first order in 1/n. It is no bound.

    Parameters
    ----------
    All are as in `measure`, whose `Study.forecast` is this table.

    Returns
    -------
    A line for each learner, size and quantity, with its `mean`, root mean square (`rms`) and
    1 − δ `quantile`. Where one is not known, `reason` says why. Where the approximation does not
    hold, the numbers stay and `reason` starts with "unreliable". To tell that for a learner with a
    solver of its own, it is fitted on a few samples.

    Examples
    --------
    >>> import stabexp
    >>> table = stabexp.forecast(stabexp.RERMRegressor(), stabexp.SyntheticRegression(), [100, 400])
    >>> one, other = table.query("quantity == 'deviation'")["mean"]
    >>> round(one / other)
    2
    """
    sizes = check_sizes(sizes)
    perturbation = as_perturbation(perturbation)
    perturbation._check(sizes[0])
    forecaster = Forecaster(check_delta(delta), check_number("a", a, 1))
    estimators = intake.at_sizes(learner, sizes, perturbation._rows_removed, data)
    if data is None:
        data = default_data(estimators)
    sources = source.at_sizes(data, sizes, root_seed(rng))
    design = Design(estimators, sources, norm_at(norm, points), perturbation, points=points)
    check_memory(design, workers=1)

    lines = []
    with guarded():
        for cell in make_plan(design).cells:
            for line in rows_of(forecaster(cell)):
                lines.append(line | {"learner": cell.name, "n": cell.n})
    return build_table("forecast", lines)
