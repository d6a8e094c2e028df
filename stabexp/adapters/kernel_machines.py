"""scikit-learn's kernel machines as Σ c_i k(x_i, ·) + b."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from stabexp._types import Array
from stabexp.data import rows

MACHINES = (KernelRidge, SVC, SVR, NuSVC, NuSVR)


@dataclass(frozen=True)
class Kernel:
    """A positive semidefinite kernel that does not depend on the sample."""

    name: str
    gamma: float
    degree: float
    coef0: float

    def __call__(self, left: Array, right: Array) -> Array:
        settings = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        return np.asarray(pairwise_kernels(left, right, self.name, filter_params=True, **settings))

    def own(self, X: Array) -> Array:
        """k(x, x) for each row."""
        return np.array([self.feature_bound(length) ** 2 for length in np.linalg.norm(X, axis=1)])

    def feature_bound(self, euclidean: float) -> float:
        """The largest √k(x, x) over ‖x‖ ≤ `euclidean`."""
        if self.name == "poly":
            return math.sqrt((self.gamma * euclidean**2 + self.coef0) ** self.degree)
        return euclidean if self.name == "linear" else 1.0


def kernel_of(estimator: Any, d: int) -> Kernel | str:
    """The estimator's kernel, or the reason that it has no fixed RKHS."""
    if type(estimator) not in MACHINES:
        return "it is not a KernelRidge, SVC, SVR, NuSVC or NuSVR on the columns as they are"
    name = "poly" if estimator.kernel == "polynomial" else estimator.kernel
    gamma, degree, coef0 = estimator.gamma, estimator.degree, estimator.coef0
    if name not in ("linear", "rbf", "laplacian", "cosine", "poly"):
        return "its kernel is not known to be positive semidefinite; use 'rbf', 'poly' or 'linear'"
    if name == "poly" and (coef0 < 0 or degree != int(degree)):
        return (
            "its polynomial kernel needs coef0 ≥ 0 and a whole degree to be positive semidefinite"
        )
    if gamma == "scale" and name != "linear":
        return "gamma='scale' gives each fit a kernel of its own; set gamma to a number"
    return Kernel(name, 1 / d if isinstance(gamma, str | None) else float(gamma), degree, coef0)


def expansion_of(model: Any) -> tuple[Array, Array, Array]:
    """The support points, their coefficients (points, outputs) and the intercepts."""
    if isinstance(model, KernelRidge):
        coef = model.dual_coef_.reshape(len(model.dual_coef_), -1)
        return rows.dense(model.X_fit_), coef, np.zeros(coef.shape[1])
    points, dual = rows.dense(model.support_vectors_), rows.dense(model.dual_coef_)
    if len(dual) == 1:
        return points, dual.T, model.intercept_
    # One machine for each pair of classes; a support vector keeps a row for each other class.
    owner = np.repeat(np.arange(len(dual) + 1), model.n_support_)
    columns = [
        dual[j - 1] * (owner == i) + dual[i] * (owner == j)
        for i, j in combinations(range(len(dual) + 1), 2)
    ]
    return points, np.column_stack(columns), model.intercept_
