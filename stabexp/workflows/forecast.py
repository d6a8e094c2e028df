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
    """Predict what `measure` would find, from the distribution alone. A forecast is no bound.

    It holds to first order in 1/n. To see whether a learner's own solver reaches the solution that
    this assumes, the learner is fitted on a few samples.

    Parameters
    ----------
    learner : estimator, callable, str or dict
        One learner or several, as in `measure`.
    data : object or callable
        Anything with `sample(n, rng)`, such as a `Table`, or a function from n to that.
    sizes : list of int
        The sample sizes n.
    delta : float, default 0.05
        The failure probability δ of the probability bounds.
    rng : int, Generator or None, default 0
        The seed of all randomness. None takes a new seed.
    a : float, default 2
        The constant of the deformed gap: the risk minus a/(a − 1) times the empirical risk.
    norm : str, float or callable, default "auto"
        How two fits are compared, as in `measure`.
    perturbation : {"replace", "remove"}, Replace or Remove, default "replace"
        How a neighbouring sample differs from the sample.
    points : array or DataFrame, optional
        The rows at which predictions are compared. By default they are drawn from the data.

    Returns
    -------
    DataFrame
        A line for each learner, size and quantity, with its `mean`, root mean square (`rms`) and
        1 − δ `quantile`. Where one is not known, `reason` says why. Where the approximation does
        not hold, the numbers stay and `reason` starts with "unreliable".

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
