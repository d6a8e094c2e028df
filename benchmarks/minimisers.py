"""Removing every row under scikit-learn's linear models, beside a loop of tight refits."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import Line, agree, best_of

import stabexp

TIMED = 20


def table(n: int, d: int) -> tuple[Any, dict[str, Any]]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    u = X @ rng.standard_normal(d) / np.sqrt(d)
    counts = rng.poisson(np.exp(1 + u / 2))
    return X, {
        "numbers": u + rng.standard_normal(n),
        "labels": rng.random(n) < expit(u),
        "counts": counts,
    }


def coefficients(learner: Any, X: Any, y: Any) -> Any:
    fitted = clone(learner).fit(X, y)
    model = fitted[-1] if hasattr(fitted, "steps") else fitted
    slopes, intercept = model.coef_.ravel(), np.ravel(model.intercept_)[0]
    if model is not fitted:
        slopes = slopes / fitted[0].scale_
        intercept -= slopes @ fitted[0].mean_
    return np.append(slopes, intercept)


def first_refits(learner: Any, X: Any, y: Any) -> Any:
    fits = [coefficients(learner, np.delete(X, i, 0), np.delete(y, i)) for i in range(TIMED)]
    return np.linalg.norm(fits - coefficients(learner, X, y), axis=1)


def exact(n: int, d: int) -> Iterator[Line]:
    (X, targets), tight = table(n, d), {"solver": "newton-cholesky", "tol": 1e-10}
    for model, target, goal in (
        (Ridge(), "numbers", "≥1000"),
        (LogisticRegression(**tight), "labels", "≥300"),
        (PoissonRegressor(alpha=1e-3, **tight), "counts", "≥300"),
    ):
        y, name = targets[target], type(model).__name__
        for learner in (model, make_pipeline(StandardScaler(), model)):
            ours, found = best_of(3, partial(stabexp.remove_one, learner, X, y, exact=True))
            theirs, distances = best_of(2, partial(first_refits, learner, X, y))
            agree(name, found.distance + found.error, found.distance, 1e-4)
            gap = agree(name, found.distance[:TIMED], distances, 1e-4)
            job = f"{name}{'' if learner is model else ' behind a scaler'}, removing every row"
            theirs *= n / (TIMED + 1)
            yield Line(
                job,
                f"n={n:,}, d={d}",
                "tight refits",
                theirs,
                ours,
                goal if learner is model else "≥100",
                gap,
            )


def groups(n: int, d: int) -> Iterator[Line]:
    X, targets = table(n, d)

    def seconds(count: int) -> float:
        more = {"groups": np.random.default_rng(0).integers(count, size=n), "resamples": 0}
        return best_of(
            2, lambda: stabexp.influence(LogisticRegression(), X, targets["labels"], **more)
        )[0]

    yield Line(
        "influence at ten times the groups",
        f"n={n:,}, d={d}",
        "100 groups",
        seconds(100),
        seconds(1000),
        "≤12",
    )
