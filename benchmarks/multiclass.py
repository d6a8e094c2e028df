"""Removing every row under multiclass logistic regression, beside a loop of tight refits."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from timing import Line, agree, best_of

import stabexp

CLASSES = 5
TIMED = 4
# A smaller change of a probability is too near its rounding to be known to four digits.
SMALLEST_DISTANCE = 1e-7


def refitted_distances(model: Any, X: Any, y: Any, rows: Any) -> Any:
    full = clone(model).fit(X, y).predict_proba(X)
    refits = [clone(model).fit(np.delete(X, i, 0), np.delete(y, i)) for i in rows]
    changes = [refit.predict_proba(X) - full for refit in refits]
    return np.linalg.norm(changes, axis=(1, 2)) / np.sqrt(len(y))


def removals(name: str, X: Any, y: Any, solver: str, target: str) -> Line:
    """The distances are those of the probabilities, which `influence` measures by default."""
    model = LogisticRegression(solver=solver, tol=1e-10, max_iter=1000)
    work = partial(stabexp.remove_one, model, X, y, norm="predictions", exact=True, progress=False)
    ours, found = best_of(1, work)
    scale = np.maximum(found.distance, SMALLEST_DISTANCE)
    agree(name, found.distance + found.error, found.distance, 1.01e-4, scale)

    # The refits run from the median distance to the largest. They cannot resolve the smallest.
    rows = np.argsort(found.distance)[np.linspace(len(y) // 2, len(y) - 1, TIMED, dtype=int)]
    theirs, distances = best_of(1, partial(refitted_distances, model, X, y, rows))
    gap = agree(name, found.distance[rows], distances, 1e-4)
    size = f"n={len(y):,}, d={X.shape[1]}, K={len(set(y))}"
    theirs *= len(y) / (TIMED + 1)
    return Line(f"{name}, removing every row", size, "tight refits", theirs, ours, target, gap)


def synthetic(n: int, d: int) -> Iterator[Line]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    scores = X @ rng.standard_normal((d, CLASSES)) / np.sqrt(d)
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    yield removals("Multiclass LogisticRegression", X, y, "newton-cholesky", "≥500")


def digits(n: int, d: int) -> Iterator[Line]:
    """The first n of the 1,797 images, and d of their 64 pixels, each with its fastest solver."""
    X, y = load_digits(return_X_y=True)
    X, y = X[:n, :d], y[:n]
    yield removals("LogisticRegression on digits divided by 16", X / 16, y, "newton-cg", "≥50")
    yield removals("LogisticRegression on raw digits", X, y, "newton-cholesky", "≥50")
