"""`replace_one` and `remove_one`: distances from one given sample to its neighbours."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stabexp._types import Array, DataLike, Features, LearnerLike, SeedLike
from stabexp.adapters import intake
from stabexp.analysis import bag_remarks, ranking
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Distances
from stabexp.data.changes import Changes, Removals
from stabexp.data.rows import as_features, as_points, as_targets, index_order_cautions
from stabexp.engine.given_sample import GivenRecords, GivenRun, check_memory, pool_of
from stabexp.engine.seeds import root_seed
from stabexp.errors import check_switch
from stabexp.execution.runner import Runner
from stabexp.norms.choice import NormChoice, norm_at
from stabexp.workflows.arguments import check_positions, check_replacements, remarks_with
from stabexp.workflows.bags import PoolChoice, check_bags
from stabexp.workflows.output import warn


class _Options(NamedTuple):
    """The arguments of these names."""

    norm: NormChoice
    points: DataLike | None
    rng: SeedLike
    exact: bool | None
    bags: int | None


def replace_one(
    learner: LearnerLike,
    X: DataLike,
    y: DataLike,
    rows: ArrayLike,
    X_new: DataLike,
    y_new: DataLike,
    *,
    norm: NormChoice = "auto",
    rng: SeedLike = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    points: DataLike | None = None,
    exact: bool | None = None,
) -> Distances:
    """Measure how far single replacements move the fit on (X, y).

    Parameters
    ----------
    learner : estimator, callable or str
        A scikit-learn-compatible estimator, a function from n to one, or a preset such as "ols".
    X : array, sparse matrix or DataFrame
        The training rows.
    y : array
        Their targets.
    rows : array of int
        The position that each replacement takes.
    X_new : array, sparse matrix or DataFrame
        The new rows, one for each entry of `rows`.
    y_new : array
        Their targets.
    norm : str, float or callable, default "auto"
        How two fits are compared. A number q is the ℓq distance of the coefficients, "rkhs" the
        kernel's own norm, "predictions" the root mean square change of the predictions, and
        "parameters" the ℓ2 distance of a network's weights. A function maps a fitted model to a
        vector, or to a dict of named vectors. "auto" takes the first of ℓ2, "rkhs" and
        "predictions" that suits the model.
    rng : int, Generator or None, default 0
        The seed of all randomness. None takes a new seed.
    n_jobs : int, optional
        The number of processes; 1 by default, and -1 for all cores. It changes no result.
    progress : bool, optional
        Whether to show a progress bar. By default a terminal or a notebook gets one.
    points : array or DataFrame, optional
        The rows at which predictions are compared; by default those of X.
    exact : bool, optional
        True measures the exact solution of a linear model, and False the output of its own solver.
        By default it is the solver's output, unless the solver is a direct one.

    Returns
    -------
    Distances
        One entry for each replacement.

    Examples
    --------
    >>> import stabexp
    >>> X, y = [[1.0], [1.0]], [1.0, 1.0]
    >>> found = stabexp.replace_one(stabexp.RERMRegressor(lam=1), X, y, [0], [[1.0]], [-1.0])
    >>> found.distance.round(6).tolist()
    [0.5]
    """
    features, targets, changes, remarks = check_replacements(X, y, rows, X_new, y_new)
    options = _Options(norm, points, rng, exact, bags=0)
    with Runner(n_jobs, progress) as runner:
        records = _run(learner, features, targets, changes, runner, options, remarks)
    distances = ranking.distances(records, remarks)
    warn(remarks)
    return distances


def remove_one(
    learner: LearnerLike,
    X: DataLike,
    y: DataLike,
    rows: ArrayLike | None = None,
    *,
    norm: NormChoice = "auto",
    rng: SeedLike = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    points: DataLike | None = None,
    exact: bool | None = None,
    bags: int | None = None,
) -> Distances:
    """Measure how far leaving out single rows moves the fit on (X, y).

    Parameters
    ----------
    learner : estimator, callable or str
        A scikit-learn-compatible estimator, a function from n to one, or a preset such as "ols".
    X : array, sparse matrix or DataFrame
        The training rows.
    y : array
        Their targets.
    rows : array of int, optional
        The positions to leave out, one at a time; by default every row.
    norm : str, float or callable, default "auto"
        How two fits are compared. A number q is the ℓq distance of the coefficients, "rkhs" the
        kernel's own norm, "predictions" the root mean square change of the predictions, and
        "parameters" the ℓ2 distance of a network's weights. A function maps a fitted model to a
        vector, or to a dict of named vectors. "auto" takes the first of ℓ2, "rkhs" and
        "predictions" that suits the model.
    rng : int, Generator or None, default 0
        The seed of all randomness. None takes a new seed.
    n_jobs : int, optional
        The number of processes; 1 by default, and -1 for all cores. It changes no result.
    progress : bool, optional
        Whether to show a progress bar. By default a terminal or a notebook gets one.
    points : array or DataFrame, optional
        The rows at which predictions are compared; by default those of X.
    exact : bool, optional
        True measures the exact solution of a linear model, and False the output of its own solver.
        By default it is the solver's output, unless the solver is a direct one.
    bags : int, optional
        For a forest or a bagging ensemble, the distances of the infinite ensemble are estimated
        from one pool of so many bags, such as 2,000. By default, and with 0, it is refitted.

    Returns
    -------
    Distances
        One entry for each of `rows`.

    Examples
    --------
    >>> import stabexp
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = stabexp.SyntheticClassification(noise=0.1).sample(2000, 0)
    >>> found = stabexp.remove_one(LogisticRegression(), X, y, exact=True)
    >>> bool((found.error <= 1e-4 * found.distance).all())
    True
    """
    remarks = remarks_with(index_order_cautions(X, y))
    features = as_features(X)
    n = features.shape[0]
    targets = as_targets(y, n)
    positions = np.arange(n) if rows is None else check_positions(rows, n)
    changes = Removals(positions[:, None])
    options = _Options(norm, points, rng, exact, check_bags(bags))
    with Runner(n_jobs, progress) as runner:
        records = _run(learner, features, targets, changes, runner, options, remarks)
    distances = ranking.distances(records, remarks)
    warn(remarks)
    return distances


def _run(
    learner: LearnerLike,
    X: Features,
    y: Array,
    changes: Changes,
    runner: Runner,
    options: _Options,
    remarks: Remarks,
) -> GivenRecords:
    """Check the remaining arguments, and measure every neighbour of the checked sample."""
    norm = norm_at(options.norm, options.points)
    seed = root_seed(options.rng)
    population = pool_of(X, y, changes)
    points = None if options.points is None else as_points(options.points, X)
    estimators = intake.estimators_for(learner, len(y), changes.removal_sizes, data=y)
    adapter = intake.adapt(estimators, population, exact=check_switch("exact", options.exact))
    # Removing a row shifts the later ones, which moves a seeded learner as a new seed would.
    # A replacement keeps the seed and the order, so neither adds to its distance.
    removes_rows = bool(changes.removal_sizes)

    pool = None
    suggested_bags = None
    if not changes.donor_samples:
        pools = PoolChoice(adapter, X, y, changes, norm=norm, points=points, seed=seed)
        suggested_bags = pools.suggested_bags
        if options.bags:
            pool = pools.required(options.bags)
            norm = "predictions"
        elif options.bags is None and suggested_bags:
            bag_remarks.suggest_pool(f"bags={suggested_bags}", remarks)
    point_count = 0 if points is None else points.shape[0]
    check_memory(adapter, X, point_count, len(changes), runner.workers, pool)
    run = GivenRun(
        adapter,
        X,
        y,
        changes,
        norm=norm,
        points=points,
        seed=seed,
        pool=pool,
        suggested_bags=suggested_bags,
    )
    return run.run(runner, reseed=removes_rows)
