"""Removing every row under `KernelRidge`, beside a loop of scikit-learn's refits."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from timing import Line, agree, in_turns

import stabexp

TIMED = 5  # so many refits stand for the whole loop
NORMS = ("rkhs", "predictions")


def first_refits(learner: Any, X: Any, y: Any, full_coef: Any, gram: Any) -> dict[str, Any]:
    """The distances in both norms. With the kernel matrix at hand, they cost next to nothing."""
    moves = []
    for i in range(TIMED):
        refit = clone(learner).fit(np.delete(X, i, 0), np.delete(y, i))
        moves.append(np.insert(refit.dual_coef_, i, 0) - full_coef)
    shifts = np.array(moves) @ gram
    return {
        "rkhs": np.sqrt(np.sum(moves * shifts, axis=1)),
        "predictions": np.sqrt(np.mean(shifts**2, axis=1)),
    }


def kernel_ridge(n: int, d: int) -> Iterator[Line]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.standard_normal(n)
    learner = KernelRidge(kernel="rbf")
    full_coef = clone(learner).fit(X, y).dual_coef_
    (theirs, expected), *our_runs = in_turns(
        3,
        partial(first_refits, learner, X, y, full_coef, rbf_kernel(X)),
        *(partial(stabexp.remove_one, learner, X, y, norm=norm) for norm in NORMS),
    )
    for norm, (ours, found) in zip(NORMS, our_runs, strict=True):
        job = f"KernelRidge, removing every row, {norm} norm"
        agree(job, found.distance + found.error, found.distance, 1e-4)
        gap = agree(job, found.distance[:TIMED], expected[norm], 1e-4)
        yield Line(job, f"n={n:,}, d={d}", "refits", theirs * n / TIMED, ours, "≥1000", gap)
