"""Removing every row of a sparse table of terms, beside a loop of tight refits."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from timing import Line, agree, best_of

import stabexp

TIMED = 10
WORDS_PER_ROW = 100


def documents(n: int, d: int) -> tuple[Any, Any]:
    """The TF-IDF matrix of n texts whose d terms follow Zipf's law, and a label for each."""
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, d + 1)
    terms = rng.choice(d, n * WORDS_PER_ROW, p=frequencies / frequencies.sum())
    rows = np.repeat(np.arange(n), WORDS_PER_ROW)
    counts = sparse.csr_matrix((np.ones(len(terms)), (rows, terms)), shape=(n, d))
    X = TfidfTransformer().fit_transform(counts)
    scores = X @ rng.standard_normal(d)
    return X, rng.random(n) < expit(3 * (scores - scores.mean()))


def first_refits(model: Any, X: Any, y: Any) -> Any:
    """The distances after removing each of the first rows. It takes one more fit than that."""
    whole = clone(model).fit(X, y).predict_proba(X)[:, 1]
    distances = []
    for row in range(TIMED):
        kept = np.delete(np.arange(len(y)), row)
        without = clone(model).fit(X[kept], y[kept]).predict_proba(X)[:, 1]
        distances.append(np.sqrt(np.mean((without - whole) ** 2)))
    return np.array(distances)


def sparse_logistic(n: int, d: int) -> Iterator[Line]:
    """Beside the default solver, and beside the fastest one. Each must give four digits."""
    X, y = documents(n, d)
    job = "sparse LogisticRegression, removing every row"
    model = LogisticRegression()
    ours, found = best_of(
        1, partial(stabexp.influence, model, X, y, perturbation="remove", resamples=0)
    )
    agree(job, found.rows["distance"] + found.rows["distance_error"], found.rows["distance"], 1e-4)
    distance = found.rows["distance"].sort_index().to_numpy()
    for solver in ("lbfgs", "newton-cg"):
        tight = LogisticRegression(solver=solver, tol=1e-8, max_iter=1000)
        theirs, distances = best_of(2, partial(first_refits, tight, X, y))
        gap = agree(job, distance[:TIMED], distances, 1e-4)
        theirs *= n / (TIMED + 1)
        yield Line(job, f"n={n:,}, d={d:,}", f"tight refits ({solver})", theirs, ours, "≥30", gap)
