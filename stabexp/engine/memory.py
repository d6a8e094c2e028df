"""Refusing, before anything is allocated, work that cannot fit in memory."""

import contextlib
from pathlib import Path
from typing import Any

import psutil
from scipy import sparse
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge

from stabexp._types import Features
from stabexp.engine.source import Source, evaluation_size
from stabexp.errors import InputError
from stabexp.learners import settings
from stabexp.learners.linear import LinearModel

_INTERPRETER = 250e6
_HOLD_KERNEL = (KernelRidge, GaussianProcessRegressor, GaussianProcessClassifier)


def capacity() -> float:
    """The machine's memory, or its container's limit."""
    total = float(psutil.virtual_memory().total)
    with contextlib.suppress(OSError, ValueError):
        total = min(total, float(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def fit_bytes(estimator: Any, n: int, d: int, points: int, is_sparse: bool) -> float:
    """A worker's peak: a few copies of the sample, the fixed points, and any kernel matrix."""
    parts = [part for _, part in settings.parts(estimator)]
    width = min(d, 100) if is_sparse and not any(isinstance(p, LinearModel) for p in parts) else d
    values = (3 * n + 2 * points) * (width + 4.0)
    if any(isinstance(part, _HOLD_KERNEL) for part in parts):
        values += n * (2.0 * n + points)
    return _INTERPRETER + 8 * values


def check_study(
    estimators: dict[str, dict[int, Any]], source: Source, trials: int, pairs: int, workers: int
) -> None:
    cells = [(n, e) for by_size in estimators.values() for n, e in by_size.items()]
    worker = max(fit_bytes(e, n, source.d, evaluation_size(n), source.is_sparse) for n, e in cells)
    results = len(cells) * trials * (4000 + 400.0 * pairs)
    _check(worker + 32.0 * pairs * source.d, workers, results, "sizes, trials, pairs or jobs")


def check_single(estimator: Any, X: Features, outputs: int, workers: int) -> None:
    n = X.shape[0]
    worker = fit_bytes(estimator, n, X.shape[-1] if X.ndim == 2 else 1, n, sparse.issparse(X))
    _check(worker, workers, 32.0 * outputs, "rows, resamples or jobs")


def _check(worker: float, workers: int, results: float, remedy: str) -> None:
    needed, there = worker * workers + results, capacity()
    if needed > there:
        raise InputError(
            f"This needs about {needed / 1e9:,.1f} GB ({workers} × {worker / 1e9:,.1f} GB "
            f"for fits, {results / 1e9:,.1f} GB for results), but there is "
            f"{there / 1e9:,.1f} GB of memory. Use fewer or smaller {remedy}."
        )
