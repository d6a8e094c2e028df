"""Removing every row behind an imputer, a scaler and a one-hot encoder, beside tight refits."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from timing import Line, agree, best_of, in_turns

import stabexp

TIMED = 10
LEVELS = (3, 5, 8, 20)  # of the text columns
MISSING_SHARE = 0.05  # of the cells of every column


def table(n: int, d: int) -> tuple[pd.DataFrame, Any, Any]:
    """d numeric columns and four of text with unequal levels, a numeric target and a binary one."""
    rng = np.random.default_rng(0)
    numbers = rng.standard_normal((n, d))
    scores = numbers @ rng.standard_normal(d) / np.sqrt(d)
    X = pd.DataFrame(numbers * rng.lognormal(0, 2, d)).add_prefix("number")
    for count in LEVELS:
        shares = 1 / np.arange(1, count + 1)
        codes = rng.choice(count, n, p=shares / shares.sum())
        scores += rng.normal(0, 0.5, count)[codes]
        X[f"text{count}"] = [f"level{code}" for code in codes]
    X = X.mask(rng.random(X.shape) < MISSING_SHARE)
    return X, scores + rng.standard_normal(n), rng.random(n) < expit(scores)


def behind_encoders(model: Any, strategy: str) -> Any:
    numeric = make_pipeline(SimpleImputer(strategy=strategy), StandardScaler())
    text = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    parts = [
        ("numbers", numeric, make_column_selector("number")),
        ("text", text, make_column_selector("text")),
    ]
    # Dense columns let scikit-learn use its direct solvers, the fastest that are accurate enough.
    return make_pipeline(ColumnTransformer(parts, sparse_threshold=0), model)


def ranking(pipeline: Any, X: pd.DataFrame, y: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return stabexp.influence(pipeline, X, y, perturbation="remove", resamples=0)


def first_refits(pipeline: Any, X: pd.DataFrame, y: Any) -> Any:
    """For each of the first rows, the root mean square change of the predictions without it."""

    def predictions(kept: Any) -> Any:
        fitted = clone(pipeline).fit(X[kept], y[kept])
        return fitted.predict_proba(X)[:, 1] if is_classifier(fitted) else fitted.predict(X)

    whole = predictions(np.ones(len(y), dtype=bool))
    changes = [predictions(np.arange(len(y)) != row) - whole for row in range(TIMED)]
    return np.sqrt(np.mean(np.square(changes), axis=1))


def cases(n: int, d: int, *strategies: str) -> Iterator[tuple[str, Any, pd.DataFrame, Any]]:
    X, numbers, labels = table(n, d)
    logistic = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    for model, y in ((Ridge(), numbers), (logistic, labels)):
        for strategy in strategies:
            name = f"{type(model).__name__} behind {strategy} imputer, scaler and encoder"
            yield name, behind_encoders(model, strategy), X, y


def encoded(n: int, d: int) -> Iterator[Line]:
    size = f"n={n:,}, d={d} + {sum(LEVELS)} levels"
    for name, *arguments in cases(n, d, "mean", "median"):
        ours, found = best_of(2, partial(ranking, *arguments))
        theirs, distances = best_of(2, partial(first_refits, *arguments))
        gap = agree(name, found.rows["distance"].sort_index().to_numpy()[:TIMED], distances, 1e-4)
        theirs *= n / (TIMED + 1)
        yield Line(f"{name}, removing every row", size, "tight refits", theirs, ours, "≥150", gap)


def encoded_growth(n: int, d: int) -> Iterator[Line]:
    size = f"n={10 * n:,}, d={d} + {sum(LEVELS)} levels"
    pairs = zip(cases(n, d, "mean"), cases(10 * n, d, "mean"), strict=True)
    for (name, *small), (_, *large) in pairs:
        (before, _), (after, _) = in_turns(1, partial(ranking, *small), partial(ranking, *large))
        yield Line(f"{name}, at ten times the rows", size, f"n={n:,}", before, after, "≤15")
