"""Whole studies: beside a hand-written loop, on two workers, and at ten times the size."""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from refits import LAM, Problem, coefficients, fastest_logistic
from sklearn.base import clone
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.tree import DecisionTreeRegressor
from timing import Line, agree, best_of, in_turns

import stabexp

TRIALS, PAIRS, PILOT = 200, 20, 100


def loop_study(estimator: Any, data: Any, loss: Any, n: int, trials: int) -> Any:
    """The distances, loss changes, deviations and gaps of `measure`, on as many test points."""
    rng = np.random.default_rng(0)
    X_test, y_test = data.sample(10 * n, rng)
    pilot = [coefficients(estimator, *data.sample(n, rng)) for _ in range(trials * PILOT // TRIALS)]
    found = []
    for _ in range(trials):
        X, y = data.sample(n, rng)
        h = coefficients(estimator, X, y)
        losses = loss(X_test @ h, y_test)
        deviation, gap = (
            np.linalg.norm(h - np.mean(pilot, 0)),
            losses.mean() - loss(X @ h, y).mean(),
        )
        for row, x, target in zip(
            rng.integers(n, size=PAIRS), *data.sample(PAIRS, rng), strict=True
        ):
            kept = X[row].copy(), y[row]
            X[row], y[row] = x, target
            other = coefficients(estimator, X, y)
            X[row], y[row] = kept
            change = np.abs(loss(X_test[:1000] @ other, y_test[:1000]) - losses[:1000]).max()
            found.append([np.linalg.norm(other - h), change, deviation, gap])
    return np.array(found)


def whole(n: int, d: int) -> Iterator[Line]:
    classes, logistic = (
        stabexp.SyntheticClassification(d, noise=0.1),
        stabexp.RERMClassifier(lam=LAM),
    )
    problem = Problem(classes, n, 20)
    cases = {
        "ridge": (
            stabexp.RERMRegressor(lam=LAM),
            Ridge(alpha=n * LAM, fit_intercept=False),
            stabexp.SyntheticRegression(d),
            lambda u, y: (u - y) ** 2,
        ),
        "logistic": (
            logistic,
            fastest_logistic(problem, problem.ours(logistic)[1].distance),
            classes,
            lambda u, y: np.logaddexp(0, -y * u),
        ),
    }
    repeats, timed = (5, 20) if n <= 2000 else (1, 10)
    for name, case in cases.items():
        line = _whole(name, *case, n, repeats, timed)
        yield replace(line, target=problem.target(line.target))
        if n > 2000:
            floor, target = (
                best_of(2, partial(draws, case[2], n))[0],
                {"ridge": "≤1.3", "logistic": "≤2"}[name],
            )
            yield Line(
                line.job, line.size, "drawing its samples", floor, line.stabexp_seconds, target
            )


def draws(data: Any, n: int) -> None:
    """The pilot's, the trials' and the test points, with the study's own kind of generator."""
    rng = np.random.Generator(np.random.SFC64(0))
    for size in [10 * n, *[n] * (PILOT + TRIALS)]:
        data.sample(size, rng)


def _whole(
    name: str, learner: Any, estimator: Any, data: Any, loss: Any, n: int, repeats: int, timed: int
) -> Line:
    (ours, study), (theirs, found) = in_turns(
        repeats,
        lambda: stabexp.measure(learner, data, sizes=[n], pairs=PAIRS),
        lambda: loop_study(estimator, data, loss, n, timed),
    )
    # The two draw different samples, so their means agree only within sampling error.
    error = 5 * found[:, 0].std() / np.sqrt(len(found)) / found[:, 0].mean()
    gap = agree(name, study.pairs["distance"].mean(), found[:, 0].mean(), error)
    job, size = f"a {name} study, 20 pairs a sample", f"n={n:,}, d={data.d}"
    return Line(job, size, "a scikit-learn loop", theirs * TRIALS / timed, ours, "≥10", gap)


def bare_loop(estimator: Any, data: Any, n: int) -> None:
    """The fits of a study's pilot and pairs and nothing else: no distance, no prediction."""
    rng = np.random.default_rng(0)
    for trial in range(PILOT + TRIALS):
        X, y = data.sample(n, rng)
        clone(estimator).fit(X, y)
        if trial < TRIALS:
            X[:1], y[:1] = data.sample(1, rng)
            clone(estimator).fit(X, y)


def outside(n: int, d: int) -> Iterator[Line]:
    data, size = stabexp.SyntheticRegression(d), f"n={n:,}, d={d}"
    sample = data.sample(n, np.random.default_rng(0))
    per_epoch = best_of(3, lambda: SGDRegressor(max_iter=100, tol=None).fit(*sample))[0] / 100
    linear = SGDRegressor(max_iter=round(0.02 / per_epoch), tol=None)
    for name, estimator in {"SGDRegressor": linear, "a tree": DecisionTreeRegressor()}.items():
        (theirs, _), (ours, _) = in_turns(
            3 if estimator is linear else 2,
            lambda e=estimator: bare_loop(e, data, n),
            lambda e=estimator: stabexp.measure(e, data, sizes=[n]),
        )
        job = f"{name}, {1000 * theirs / (PILOT + 2 * TRIALS):.0f} ms a fit"
        yield Line(job, size, "a bare loop of the fits", theirs, ours, "≤1.1")

    def study(workers: int) -> Any:
        return stabexp.measure(linear, data, sizes=[n], trials=1400, n_jobs=workers).pairs[
            "distance"
        ]

    (one, serial), (two, parallel) = best_of(1, lambda: study(1)), best_of(1, lambda: study(2))
    gap = agree("two workers", parallel, serial, 0)
    yield Line("SGDRegressor on two workers, start-up included", size, "one", one, two, "≥1.7", gap)


def growth(n: int, d: int) -> Iterator[Line]:
    learner, data = stabexp.RERMClassifier(lam=LAM), stabexp.SyntheticClassification(d, noise=0.1)
    small = {"sizes": [n], "trials": 100, "pairs": 20}

    def seconds(**changed: Any) -> float:
        return best_of(2, lambda: stabexp.measure(learner, data, **small | changed))[0]

    base = seconds()
    for name, larger in {
        "n": {"sizes": [10 * n]},
        "pairs": {"pairs": 200},
        "trials": {"trials": 1000},
        "k": {"perturbation": stabexp.Replace(10)},
    }.items():
        job = f"a logistic study at ten times the {name}"
        yield Line(job, f"n={n:,}, d={d}", "100 trials of 20 pairs", base, seconds(**larger), "≤12")


def footprint() -> dict[str, str]:
    """What has no baseline: peak memory and start-up time."""
    script = (
        "import resource, stabexp as s; "
        "s.measure(s.RERMRegressor(), s.SyntheticRegression(20), sizes=[10**6], trials=3, "
        "pairs=20, pilot=3); print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", script]))
    peak *= 1 if sys.platform == "darwin" else 1024
    helped, _ = best_of(
        3, lambda: subprocess.check_output([sys.executable, "-m", "stabexp", "--help"])
    )
    return {
        "peak memory, ridge at n=1,000,000, d=20 (target: under 1.5 GB)": f"{peak / 1e9:.2f} GB",
        "stabexp --help (target: under 0.5 s)": f"{helped:.2f} s",
    }
