"""Kernel machines, read as a kernel and an expansion Σ c_i k(x_i, ·) + b."""

from itertools import combinations

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from stabexp._types import Array, Estimator
from stabexp.data import rows
from stabexp.errors import Unsupported
from stabexp.learners.rerm import RERMClassifier, RERMRegressor
from stabexp.theory.kernels import Kernel, named_kernel

_MACHINES = (KernelRidge, SVC, SVR, NuSVC, NuSVR)


def is_kernel_machine(estimator: Estimator) -> bool:
    if type(estimator) in (RERMRegressor, RERMClassifier):
        return estimator.kernel is not None
    return type(estimator) in _MACHINES


def kernel_of(estimator: Estimator, d: int) -> Kernel | Unsupported:
    """The estimator's kernel on d features, if it gives every fit the same RKHS."""
    if not is_kernel_machine(estimator):
        return Unsupported(
            "it is not a KernelRidge, SVC, SVR, NuSVC, NuSVR or RERM learner with a kernel, on the "
            "columns as they are"
        )
    gamma = estimator.gamma
    if isinstance(gamma, str | None):
        gamma = 1 / d
    kernel = named_kernel(estimator.kernel, gamma, estimator.degree, estimator.coef0)
    if isinstance(kernel, Kernel) and estimator.gamma == "scale" and kernel.name != "linear":
        return Unsupported(
            "gamma='scale' gives each fit a kernel of its own; set gamma to a number"
        )
    return kernel


def expansion_of(model: Estimator) -> tuple[Array, Array, Array]:
    """The support points (points, d), their coefficients (points, outputs) and the intercepts."""
    if isinstance(model, KernelRidge):
        coef = model.dual_coef_.reshape(len(model.dual_coef_), -1)
        return rows.dense(model.X_fit_), coef, np.zeros(coef.shape[1])
    points = rows.dense(model.support_vectors_)
    dual_coef = rows.dense(model.dual_coef_)
    if len(dual_coef) == 1:
        return points, dual_coef.T, model.intercept_
    # There is one machine for each pair of classes. A support vector has a row of `dual_coef` for
    # each class but its own.
    class_count = len(dual_coef) + 1
    class_of_point = np.repeat(np.arange(class_count), model.n_support_)
    columns = [
        dual_coef[j - 1] * (class_of_point == i) + dual_coef[i] * (class_of_point == j)
        for i, j in combinations(range(class_count), 2)
    ]
    return points, np.column_stack(columns), model.intercept_
