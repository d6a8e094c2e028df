"""Minimising the elastic net on one sample: coordinate descent, and then an active-set method.

On a face, where every coefficient has a fixed sign or is 0, the objective is quadratic, so one
Newton step minimises it. The active-set method moves from face to face, always downhill, and keeps
the active columns linearly independent. Nothing here is trusted: a certificate judges the result.
"""

import warnings

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve, lapack
from sklearn.linear_model import ElasticNet

from stabexp._types import Array
from stabexp.learners.solvers.elastic_net_design import FEW_COLUMNS, MAX_SUPPORT, Design, as_dense
from stabexp.learners.solvers.solution import NoMinimiserError

# A column depends on others if its squared distance from their span is below this.
_DEPENDENT = 1e-11

_FEWEST_ENTERING = 32  # so many columns may enter at once, or half the active ones if that is more

_FIRST_TOLERANCE = 1e-7
_FIRST_SWEEPS = 1000
_SWEEPS_PER_ROUND = 200
_MOST_ROUNDS = 50


def minimise(design: Design) -> Array:
    """A point that should be the minimiser. Raises LinAlgError if a Hessian is singular."""
    h = np.zeros(design.width)
    start = design.problem.start
    if start is not None and np.isfinite(start).all():
        h[design.penalised] = start[design.used] * design.units[design.penalised]
    if design.width > FEW_COLUMNS:
        h = _coordinate_descent(design, h, _FIRST_TOLERANCE, _FIRST_SWEEPS)
    if np.count_nonzero(h) > MAX_SUPPORT:
        return _without_hessian(design, h)
    return _change_faces(design, h)


def descend(design: Design, h: Array, signs: Array, gradient: Array) -> Array:
    """Minimise over the face with these signs. A coefficient that reaches 0 on the way stays 0."""
    h = h.copy()
    support = np.flatnonzero(signs)
    hessian = design.hessian(support)
    slopes = gradient[support] + design.thresholds[support] * signs[support]
    while len(support):
        step = -cho_solve(cho_factor(hessian, check_finite=False), slopes, check_finite=False)
        room = room_to_zero(design, support, h[support], step, signs[support])
        length = min(room.min(), 1.0)
        h[support] += length * step
        stays = room > length
        if stays.all():
            break
        h[support[~stays]] = 0
        support = support[stays]
        hessian = hessian[np.ix_(stays, stays)]
        slopes = (1 - length) * slopes[stays]
    return h


def room_to_zero(design: Design, support: Array, h: Array, step: Array, signs: Array) -> Array:
    """For each column of the support, the multiple of `step` that brings its coefficient to 0."""
    shrinks = (step * signs < 0) & (support < design.penalised.stop)
    room = np.full(len(support), np.inf)
    room[shrinks] = np.abs(h[shrinks] / step[shrinks])
    return room


def slide(design: Design, h: Array, support: Array, direction: Array) -> Array:
    """Move these coefficients along the direction until the first of them reaches 0."""
    room = room_to_zero(design, support, h[support], direction, np.sign(h[support]))
    first = room.argmin()
    if not np.isfinite(room[first]):
        raise np.linalg.LinAlgError("no coefficient shrinks along the direction")
    h = h.copy()
    h[support] += room[first] * direction
    h[support[first]] = 0
    return h


def _change_faces(design: Design, h: Array) -> Array:
    """The active-set method, from any point."""
    intercept = np.arange(design.penalised.stop, design.width)
    kept = _independent(design, intercept, np.flatnonzero(h[design.penalised]))
    h = np.where(np.isin(np.arange(design.width), kept), h, 0)
    signs = design.signs(h)
    gradient = design.gradient(h)
    visited = set()
    for _ in range(10 * min(design.n, design.width) + 100):
        h = descend(design, h, signs, gradient)
        signs = design.signs(h)
        gradient = design.gradient(h)
        violators = _violators(design, h, gradient)
        face = hash(signs.astype(np.int8).tobytes())
        if not len(violators) or face in visited:  # only rounding can lead back to a face
            break
        visited.add(face)

        support = np.flatnonzero(signs)
        if len(support) > MAX_SUPPORT:
            return _without_hessian(design, h)
        entering = _independent(design, support, violators)
        if len(entering):
            signs[entering] = -np.sign(gradient[entering])
        else:
            h = _exchange(design, h, violators[0], -np.sign(gradient[violators[0]]))
            signs = design.signs(h)
            gradient = design.gradient(h)
    # The last step may have been long, and its rounding error with it.
    return descend(design, h, design.signs(h), gradient)


def _violators(design: Design, h: Array, gradient: Array) -> Array:
    """The inactive columns that break their KKT inequality the most, the worst one first."""
    is_inactive = design.signs(h) == 0
    excess = np.abs(gradient) - design.thresholds
    violators = np.flatnonzero(is_inactive & (excess > design.gradient_rounding(h)))
    count = max(_FEWEST_ENTERING, np.count_nonzero(h) // 2)
    return violators[np.argsort(-excess[violators], kind="stable")[:count]]


def _independent(design: Design, support: Array, candidates: Array) -> Array:
    """As many of the candidates as can join the support while its columns stay independent."""
    if not len(candidates):
        return candidates
    complement = design.hessian(candidates)
    if len(support):
        products = design.gram(support, candidates)
        factor = cho_factor(design.hessian(support), check_finite=False)
        complement -= products.T @ cho_solve(factor, products, check_finite=False)
    if not complement.diagonal().max() > _DEPENDENT:  # LAPACK accepts any positive first pivot
        return candidates[:0]
    _, order, rank, _ = lapack.dpstrf(complement, tol=_DEPENDENT)
    return np.asarray(candidates[order[:rank] - 1])


def _exchange(design: Design, h: Array, column: int, sign: float) -> Array:
    """Bring in a column that the active ones span. The fit stays, and the penalty falls."""
    support = np.flatnonzero(design.signs(h))
    products = design.gram(support, np.array([column]))[:, 0]
    combination = np.linalg.solve(design.hessian(support), products)
    return slide(design, h, np.append(support, column), sign * np.append(-combination, 1))


def _without_hessian(design: Design, h: Array) -> Array:
    """Coordinate descent to the end, for more active columns than a Hessian can be held for."""
    if not design.has_ridge:
        raise NoMinimiserError(
            f"No minimiser could be certified, since more than {MAX_SUPPORT:,} coefficients are "
            "not 0. Raise alpha, or use ElasticNet."
        )
    for _ in range(_MOST_ROUNDS):
        h = _coordinate_descent(design, h, 0.0, _SWEEPS_PER_ROUND)
        if design.has_ones:
            ones = np.array([design.width - 1])
            h[ones] -= design.gradient(h)[ones] / design.hessian(ones)[0]
        slopes = np.abs(design.gradient(h) + design.thresholds * np.sign(h))
        excess = slopes - design.thresholds * (h == 0)
        if excess.max() <= design.gradient_rounding(h):
            break
    return h


def _coordinate_descent(design: Design, start: Array, tolerance: float, sweeps: int) -> Array:
    """scikit-learn's solver, on the columns as a scaler gives them. The intercept is left 0."""
    problem = design.problem
    scales = np.sqrt(design.variances)
    X = problem.X[:, design.used]
    if sparse.issparse(X) and not problem.objective.features.centres:
        X = sparse.csc_matrix(X @ sparse.diags(1 / scales))
        X.indices = X.indices.astype(np.int32)  # scikit-learn takes no wider indices
        X.indptr = X.indptr.astype(np.int32)
    else:
        X = (as_dense(X) - design.centre) / scales

    penalty = problem.objective.penalty
    strength = penalty.lam + penalty.l1 / 2
    alpha = strength / design.total_weight if problem.objective.sums_losses else strength
    model = ElasticNet(
        alpha=alpha,
        l1_ratio=penalty.l1 / 2 / strength,
        fit_intercept=design.has_ones,
        max_iter=sweeps,
        tol=tolerance,
        warm_start=True,
        copy_X=False,
    )
    units = design.units[design.penalised] / scales
    model.coef_ = start[design.penalised] / units
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it need not converge
        model.fit(X, problem.y, sample_weight=problem.weights)
    h = np.zeros(design.width)
    h[design.penalised] = model.coef_ * units
    return h
