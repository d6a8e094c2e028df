"""Many neighbours of one sample, beside a loop of refits.

A loop's time is proportional to its refits, so it is timed on the first few and scaled up.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import statsmodels.api as sm
from sklearn.base import clone
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge, SGDClassifier
from timing import Line, agree, best_of, in_turns

import stabexp

LAM = 0.01


class Problem:
    def __init__(self, data: Any, n: int, count: int) -> None:
        rng = np.random.default_rng(0)
        self.X, self.y = data.sample(n, rng)
        self.rows, (self.X_new, self.y_new) = rng.integers(n, size=count), data.sample(count, rng)
        self.size, self.timed = f"n={n:,}, d={data.d}", 100 if n <= 2000 else 20

    def target(self, text: str) -> str:
        """For one that is set at the smaller size alone."""
        return text if len(self.y) <= 2000 else ""

    def ours(self, learner: Any) -> tuple[float, Any]:
        arguments = (learner, self.X, self.y, self.rows, self.X_new, self.y_new)
        stabexp.replace_one(*arguments)  # warm
        return best_of(7 if len(self.y) <= 2000 else 2, lambda: stabexp.replace_one(*arguments))

    def loop(self, fit: Callable[[Any, Any], Any], count: int) -> Any:
        base, distances = fit(self.X, self.y), []
        X, y = self.X.copy(), self.y.copy()
        for row, x, target in zip(self.rows[:count], self.X_new, self.y_new, strict=False):
            X[row], y[row] = x, target
            distances.append(np.linalg.norm(fit(X, y) - base))
            X[row], y[row] = self.X[row], self.y[row]
        return np.array(distances)

    def baseline(self, estimator: Any, count: int | None = None) -> tuple[float, Any]:
        count = count or self.timed
        seconds, distances = best_of(3, lambda: self.loop(partial(coefficients, estimator), count))
        return seconds * (len(self.rows) + 1) / (count + 1), distances


def coefficients(estimator: Any, X: Any, y: Any) -> Any:
    return clone(estimator).fit(X, y).coef_.ravel()


def ridge(n: int, d: int) -> Iterator[Line]:
    problem = Problem(stabexp.SyntheticRegression(d), n, 10_000)
    ours, found = problem.ours(stabexp.RERMRegressor(lam=LAM))
    theirs, distances = problem.baseline(Ridge(alpha=n * LAM, fit_intercept=False))
    gap = agree("ridge", found.distance[: len(distances)], distances, 1e-9)
    yield Line(
        "ridge, 10,000 replacements",
        problem.size,
        "Ridge refits",
        theirs,
        ours,
        problem.target("≥1000"),
        gap,
    )


def fastest_logistic(problem: Problem, exact: Any) -> Any:
    """Of each solver at the loosest tol that is accurate to 1e-6, the one that takes least time."""
    times = {}
    for solver in ("lbfgs", "newton-cg", "newton-cholesky", "liblinear"):
        for tol in 10.0 ** -np.arange(4, 13):
            C = 1 / (2 * len(problem.y) * LAM)
            estimator = LogisticRegression(C=C, fit_intercept=False, solver=solver, tol=tol)
            with warnings.catch_warnings(action="ignore"):
                distances = problem.loop(partial(coefficients, estimator), 20)
            if np.allclose(distances, exact[:20], rtol=5e-7, atol=0):
                times[estimator] = problem.baseline(estimator, 10)[0]
                break
    return min(times, key=times.__getitem__)


def logistic(n: int, d: int) -> Iterator[Line]:
    problem = Problem(stabexp.SyntheticClassification(d, noise=0.1), n, 1000)
    ours, found = problem.ours(stabexp.RERMClassifier(lam=LAM))
    agree("logistic certificate", found.distance + found.error, found.distance, 1.001e-6)
    estimator = fastest_logistic(problem, found.distance)
    theirs, distances = problem.baseline(estimator, 20)
    gap = agree("logistic", found.distance[: len(distances)], distances, 1e-6)
    name = f"LogisticRegression refits ({estimator.solver}, tol={estimator.tol:g})"
    yield Line(
        "logistic, 1,000 replacements",
        problem.size,
        name,
        theirs,
        ours,
        problem.target("≥400"),
        gap,
    )


def sgd(n: int, d: int) -> Iterator[Line]:
    problem = Problem(stabexp.SyntheticClassification(d, noise=0.1), n, 1000)
    learner = stabexp.LinearSGDClassifier(epochs=5, sampling="shuffle", random_state=0)
    ours, found = problem.ours(learner)
    plain = SGDClassifier(
        "log_loss", penalty=None, fit_intercept=False, learning_rate="constant", eta0=0.1, tol=None
    )
    theirs, _ = problem.baseline(plain.set_params(max_iter=5, random_state=0))
    # Its shuffles differ from ours, so the answers are compared on our stream, laid out as rows.
    stream, in_order = learner.index_stream(n), plain.set_params(max_iter=1, shuffle=False)
    distances = problem.loop(lambda X, y: coefficients(in_order, X[stream], y[stream]), 10)
    gap = agree("SGD", found.distance[:10], distances, 1e-6, distances.max())
    job = "logistic SGD, 5 epochs, 1,000 replacements"
    yield Line(
        job, problem.size, "SGDClassifier refits", theirs, ours, "≥50" if n <= 2000 else "≥30", gap
    )


def least_squares(n: int, d: int) -> Iterator[Line]:
    problem = Problem(stabexp.SyntheticRegression(d), n, n)
    X, y = problem.X, problem.y
    ours, found = best_of(7, lambda: stabexp.remove_one(LinearRegression(), X, y))
    design, name = sm.add_constant(X), "statsmodels dfbetas"
    if n <= 2000:
        outliers = sm.OLS(y, design).fit().get_influence()
        theirs, _ = best_of(1, lambda: outliers.dfbetas)
        changes = outliers.dfbeta
    else:  # dfbetas refits once for each row, which would take half an hour

        def first_refits() -> Any:
            return [
                sm.OLS(np.delete(y, i), np.delete(design, i, 0)).fit().params for i in range(20)
            ]

        seconds, params = best_of(2, first_refits)
        theirs, changes = seconds * n / 20, sm.OLS(y, design).fit().params - params
        name = "statsmodels refits, as in dfbetas"
    distances = np.linalg.norm(changes, axis=1)
    gap = agree("least squares", found.distance[: len(distances)], distances, 1e-7)
    yield Line(
        "least squares, removing every row",
        problem.size,
        name,
        theirs,
        ours,
        problem.target("≥300"),
        gap,
    )


def warm_starts(n: int, d: int) -> Iterator[Line]:
    problem = Problem(stabexp.SyntheticClassification(d, noise=0.1), n, 200)
    for job, learner in {
        "ℓp (p = 1.5), 200 replacements": stabexp.RERMClassifier(lam=LAM, p=1.5),
        "hinge, 200 replacements": stabexp.RERMClassifier("hinge", lam=LAM),
    }.items():
        ours, found = problem.ours(learner)
        theirs, distances = problem.baseline(learner, problem.timed // 4)
        gap = agree(job, found.distance[: len(distances)], distances, 1e-5, found.distance.mean())
        yield Line(
            job, problem.size, "our own cold refits", theirs, ours, problem.target("≥5"), gap
        )


def lasso(n: int, d: int) -> Iterator[Line]:
    problem, estimator = Problem(stabexp.SyntheticRegression(d), n, 100), Lasso(1e-4)

    def fit(X: Any, y: Any) -> Any:
        model = clone(estimator).fit(X, y)
        return np.append(model.coef_, model.intercept_)

    given = (estimator, problem.X, problem.y, problem.rows, problem.X_new, problem.y_new)
    (theirs, distances), (ours, found) = in_turns(
        5, lambda: problem.loop(fit, 100), lambda: stabexp.replace_one(*given)
    )
    gap = agree("Lasso", found.distance, distances, 1e-9)
    yield Line(
        "Lasso, 100 replacements",
        problem.size,
        "a bare loop of the fits",
        theirs,
        ours,
        "≤1.3",
        gap,
    )


def weak_penalty_removals(n: int, d: int) -> Iterator[Line]:
    X, y = stabexp.SyntheticClassification(d, noise=0.1, feature_bound=0.25).sample(n, 0)
    runs = [
        partial(stabexp.remove_one, stabexp.RERMClassifier(lam=lam), X, y) for lam in (LAM, 1e-6)
    ]
    (usual, _), (weak, found) = in_turns(5, *runs)
    agree("weak penalty certificate", found.distance + found.error, found.distance, 1.001e-6)
    job = "logistic at λ = 1e-6, removing every row of length ¼"
    yield Line(job, f"n={n:,}, d={d}", "λ = 0.01", usual, weak, "≤4")


def weak_penalty(n: int, d: int) -> Iterator[Line]:
    problem = Problem(stabexp.SyntheticClassification(d, noise=0.1), n, 1000)
    usual, weak = (problem.ours(stabexp.RERMClassifier(lam=lam))[0] for lam in (LAM, 1e-6))
    yield Line(
        "logistic at λ = 1e-6, 1,000 replacements", problem.size, "λ = 0.01", usual, weak, "≤4"
    )
