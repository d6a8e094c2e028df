"""Removing every row under the Lasso and the elastic net, beside a loop of tight refits."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import ElasticNet, Lasso
from timing import Line, agree, best_of

import stabexp

ACCURACY = 1e-4  # of each distance, on both sides
TIMED_REFITS = 6


def sample(n: int, d: int) -> tuple[Any, Any]:
    """Correlated columns, of which 20 have an effect."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d)) + 0.5 * rng.standard_normal((n, 1))
    return X, X[:, :20] @ rng.standard_normal(20) + rng.standard_normal(n)


def refitted_distances(estimator: Any, X: Any, y: Any) -> Any:
    """The distances of the first rows, in the coefficients and the intercept."""

    def parameters(X: Any, y: Any) -> Any:
        model = clone(estimator).fit(X, y)
        return np.append(model.coef_, model.intercept_)

    whole = parameters(X, y)
    neighbours = [parameters(np.delete(X, i, 0), np.delete(y, i)) for i in range(TIMED_REFITS)]
    return np.linalg.norm(neighbours - whole, axis=1)


def fastest_loop(estimator: Any, X: Any, y: Any, exact: Any) -> tuple[float, Any, Any]:
    """The time, distances and estimator of the fastest loop, at the loosest tol that suffices."""
    n, d = X.shape
    loops = []
    for precompute in (False, True) if n > d else (False,):
        for tol in 10.0 ** -np.arange(4, 14):
            tight = clone(estimator).set_params(tol=tol, precompute=precompute, max_iter=100_000)
            loop = partial(refitted_distances, tight, X, y)
            with warnings.catch_warnings(action="ignore"):
                distances = loop()
                if np.allclose(distances, exact, rtol=ACCURACY, atol=0):
                    break
        loops.append((best_of(2, loop)[0], distances, tight))
    return min(loops, key=lambda timed: timed[0])


def lasso_removals(n: int, d: int) -> Iterator[Line]:
    X, y = sample(n, d)
    alpha = np.sqrt(np.log(d) / n)  # the usual rate, for noise of variance 1
    for estimator in (Lasso(alpha), ElasticNet(2 * alpha, l1_ratio=0.5)):
        job = f"{type(estimator).__name__}, removing every row"
        ours, found = best_of(5, partial(stabexp.remove_one, estimator, X, y, exact=True))
        agree(f"{job}, certificate", found.distance + found.error, found.distance, ACCURACY)
        exact = found.distance[:TIMED_REFITS]
        seconds, distances, tight = fastest_loop(estimator, X, y, exact)
        yield Line(
            job,
            f"n={n:,}, d={d:,}",
            f"scikit-learn refits (tol={tight.tol:g}, precompute={tight.precompute})",
            seconds * (n + 1) / (TIMED_REFITS + 1),
            ours,
            "≥1000" if n > d else "≥6",
            agree(job, distances, exact, ACCURACY),
        )
