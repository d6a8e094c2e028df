"""`replace_one` and `remove_one`: distances from one given sample to its neighbours."""

from typing import Any

import numpy as np

from stabexp._types import Array, Features
from stabexp.adapters import intake
from stabexp.analysis import ranking
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Distances
from stabexp.data.changes import Changes, Removals, Replacements
from stabexp.data.rows import as_features, as_points, as_targets, is_numeric, like, on_pairing
from stabexp.engine.given_sample import GivenRun, pool_of
from stabexp.engine.seeds import root_seed
from stabexp.errors import InputError, check_switch
from stabexp.execution.runner import Runner
from stabexp.norms.choice import NormChoice, norm_at
from stabexp.workflows.output import warn


def replace_one(
    learner: Any,
    X: Any,
    y: Any,
    rows: Any,
    X_new: Any,
    y_new: Any,
    *,
    norm: NormChoice = "auto",
    rng: Any = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    points: Any = None,
    exact: bool | None = None,
) -> Distances:
    """Measure how far single replacements move the fit on (X, y).

    Parameters
    ----------
    learner : an estimator, or a function from n to one.
    rows, X_new, y_new : neighbour k has (X_new[k], y_new[k]) at the position rows[k].
    points : the rows at which predictions are compared; by default those of X.
    norm, rng, n_jobs, progress, exact : as in `measure`.

    Returns
    -------
    `Distances`, with one entry for each k.

    Examples
    --------
    >>> import stabexp
    >>> X, y = [[1.0], [1.0]], [1.0, 1.0]
    >>> found = stabexp.replace_one(stabexp.RERMRegressor(lam=1), X, y, [0], [[1.0]], [-1.0])
    >>> found.distance.round(6).tolist()
    [0.5]
    """
    X, y, changes, remarks = replacements(X, y, rows, X_new, y_new)
    return _distances(
        learner, X, y, changes, norm, points, rng, exact, Runner(n_jobs, progress), remarks
    )


def replacements(
    X: Any, y: Any, rows: Any, X_new: Any, y_new: Any
) -> tuple[Features, Array, Replacements, Remarks]:
    """The checked sample and changes, and what there is to say of them."""
    remarks = _remarks([*on_pairing(X, y), *on_pairing(X_new, y_new, "X_new and y_new")])
    X = as_features(X)
    y, at = as_targets(y, X.shape[0]), positions(rows, X.shape[0])
    X_new = like(X, as_features(X_new, "X_new"), "X_new")
    y_new = as_targets(y_new, X_new.shape[0], "y_new")
    if len(at) != len(y_new):
        raise InputError(
            f"The lengths differ: {len(at)} rows to replace but {len(y_new)} new examples. "
            "Give one new example for each."
        )
    if y_new.shape[1:] != y.shape[1:] or is_numeric(y_new) != is_numeric(y):
        raise InputError("y_new must hold the same kind of targets as y, with as many columns.")
    return X, y, Replacements(at[:, None], X_new, y_new), remarks


def _remarks(cautions: list[str]) -> Remarks:
    remarks = Remarks()
    for caution in cautions:
        remarks.caution(caution)
    return remarks


def remove_one(
    learner: Any,
    X: Any,
    y: Any,
    rows: Any = None,
    *,
    norm: NormChoice = "auto",
    rng: Any = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    points: Any = None,
    exact: bool | None = None,
) -> Distances:
    """Measure how far leaving out single rows moves the fit on (X, y).

    Parameters
    ----------
    rows : the positions to leave out, one at a time; by default every row.
    The others are as in `replace_one`.

    Returns
    -------
    `Distances`, with one entry for each of `rows`.

    Examples
    --------
    >>> import stabexp
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = stabexp.SyntheticClassification(noise=0.1).sample(2000, 0)
    >>> found = stabexp.remove_one(LogisticRegression(), X, y, exact=True)
    >>> bool((found.error <= 1e-4 * found.distance).all())
    True
    """
    remarks, X = _remarks(on_pairing(X, y)), as_features(X)
    y = as_targets(y, X.shape[0])
    at = np.arange(len(y)) if rows is None else positions(rows, len(y))
    return _distances(
        learner,
        X,
        y,
        Removals(at[:, None]),
        norm,
        points,
        rng,
        exact,
        Runner(n_jobs, progress),
        remarks,
    )


def positions(rows: Any, n: int) -> Array:
    try:
        at = np.atleast_1d(np.asarray(rows))
    except ValueError:  # lists of unequal lengths
        at = np.empty(0)
    if at.ndim != 1 or not at.size or at.dtype.kind not in "iu" or at.min() < 0 or at.max() >= n:
        raise InputError(f"rows must be a list of positions: whole numbers from 0 to {n - 1}.")
    return at.astype(np.int64)


def _distances(
    learner: Any,
    X: Features,
    y: Array,
    changes: Changes,
    norm: Any,
    points: Any,
    rng: Any,
    exact: bool | None,
    runner: Runner,
    remarks: Remarks,
) -> Distances:
    norm, seed, pool = norm_at(norm, points), root_seed(rng), pool_of(X, y, changes)
    points = None if points is None else as_points(points, X)
    estimators = intake.estimators_for(learner, len(y), changes.losses)
    adapter = intake.adapt(estimators, pool, exact=check_switch("exact", exact))
    run = GivenRun(adapter, X, y, changes, norm=norm, points=points, seed=seed)
    with runner:
        # Removing a row shifts the later ones, which a seeded learner feels like a new seed.
        found = ranking.distances(run.run(runner, noise=bool(changes.losses)), remarks)
    warn(remarks, depth=4)
    return found
