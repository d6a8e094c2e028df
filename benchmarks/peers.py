"""The whole `influence` call beside statsmodels, and the default command at ten times the rows.

Each error is the largest relative one against tight refits, among the most influential rows and
some others.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from minimisers import coefficients, table
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from timing import Line, agree, best_of, in_turns

import stabexp
from stabexp import cli

CHECKED = 4  # of the most influential rows, and as many others


def one_step_changes(X: Any, y: Any, family: Any) -> Any:
    """statsmodels' change of the coefficients when each row leaves. The intercept is last in X."""
    return -sm.GLM(y, X, family).fit().get_influence().d_params


def beside_statsmodels(n: int, d: int) -> Iterator[Line]:
    X, targets = table(n, d)
    with_ones = np.column_stack([X, np.ones(n)])
    logistic = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    for name, model, target, family, goal in (
        ("least squares", LinearRegression(), "numbers", sm.families.Gaussian(), "≤0.7"),
        ("logistic", logistic, "labels", sm.families.Binomial(), "≤1.2"),
    ):
        y = targets[target].astype(float)
        options = {"perturbation": "remove", "resamples": 0, "exact": True}
        (ours, found), (theirs, changes) = in_turns(
            3,
            partial(stabexp.influence, model, X, y, **options),
            partial(one_step_changes, with_ones, y, family),
        )
        ranking = found.rows.sort_values("rank")
        checked = pd.concat([ranking[:CHECKED], ranking[CHECKED :: n // CHECKED]])
        rows = checked["position"].to_numpy()

        full = coefficients(model, X, y)
        refits = [coefficients(model, np.delete(X, i, 0), np.delete(y, i)) for i in rows]
        inverse_link = expit if model is logistic else np.asarray
        true = prediction_distances(with_ones, inverse_link, full, np.array(refits))
        approximate = prediction_distances(with_ones, inverse_link, full, full + changes[rows])
        yield Line(
            f"influence by removal, {name}",
            f"n={n:,}, d={d}",
            "statsmodels' d_params",
            theirs,
            ours,
            goal,
            agree(name, checked["distance"].to_numpy(), true, 1e-4),
            baseline_error=float(np.max(np.abs(approximate - true) / true)),
        )


def prediction_distances(X: Any, inverse_link: Any, full: Any, neighbours: Any) -> Any:
    """The root mean square change of the predictions, from the `full` fit to each neighbour."""
    changes = inverse_link(neighbours @ X.T) - inverse_link(X @ full)
    return np.sqrt(np.mean(changes**2, axis=1))


def plain_table(n: int, d: int) -> pd.DataFrame:
    X, targets = table(n, d)
    return pd.DataFrame(X).add_prefix("x").assign(y=targets["labels"].astype(int))


def awkward_table(n: int, d: int) -> pd.DataFrame:
    """A skewed column, a heavy-tailed one, gross outliers, and a text column with rare values."""
    rng = np.random.default_rng(1)
    frame = plain_table(n, d // 2)
    frame["x0"] = np.exp(1.5 * frame["x0"])
    frame["x1"] = rng.standard_t(2, n)
    frame.loc[rng.random(n) < 0.001, "x2"] *= 100
    shares = 1 / np.arange(1, d // 2 + 1) ** 2.5
    frame["town"] = rng.choice([f"town {i}" for i in range(d // 2)], n, p=shares / shares.sum())
    return frame


def command_seconds(frame: pd.DataFrame) -> float:
    """The time of `stabexp influence FILE` in one process, without that of starting Python."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "table.csv")
        frame.to_csv(file, index=False, float_format="%.6g")
        arguments = ["influence", str(file), "--target", "y", "--out", str(Path(folder, "result"))]
        seconds, status = best_of(1, partial(cli.main, [*arguments, "--jobs", "1", "--quiet"]))
    if status:
        raise SystemExit(f"stabexp influence ended with the status {status}.")
    return seconds


def command_growth(n: int, d: int) -> Iterator[Line]:
    command_seconds(plain_table(30, 2))  # the first run imports the plotting libraries
    for name, make_table in (("a plain", plain_table), ("an awkward", awkward_table)):
        yield Line(
            f"stabexp influence on {name} table, at ten times the rows",
            f"n={n:,}, d={d}",
            f"{n // 10:,} rows",
            command_seconds(make_table(n // 10, d)),
            command_seconds(make_table(n, d)),
            "≤6",
        )
