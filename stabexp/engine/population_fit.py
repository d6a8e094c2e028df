"""h*, the minimiser of a learner's objective over the whole population, and distances to it."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from stabexp._types import Array
from stabexp.adapters.fits import LinearFits
from stabexp.data import rows
from stabexp.engine.fitted import FittedSample
from stabexp.engine.plan import Cell
from stabexp.engine.source import Source
from stabexp.engine.support import Examples, examples_of, row_keys
from stabexp.errors import Unsupported
from stabexp.learners.solvers import distribution
from stabexp.learners.solvers.gram_factor import GramFactor, gram_factor
from stabexp.learners.solvers.solution import is_small_error
from stabexp.norms.rkhs import Expansion
from stabexp.theory.kernels import Kernel
from stabexp.theory.local import Minimum
from stabexp.theory.objective import Intercept, Objective
from stabexp.theory.rerm import unmet_assumptions

# h* is computed if that costs little in itself, or little beside the study at that size. The costs
# are rough seconds from a formula, so that no result rests on a clock.
_FREE_SECONDS = 1.5
_AFFORDABLE_FITS = 10  # on samples; a usual study makes hundreds
_AFFORDABLE_RISKS = 50  # each is a pass over the population, and every trial makes one
_MOST_CELLS = 5e7  # of the examples' coordinates

_UNCERTIFIED = Unsupported(
    "the population's minimiser h* could not be certified: scale the columns, or raise the penalty"
)


@dataclass(frozen=True, eq=False)
class PopulationFit:
    """h*, in the coordinates that the bounds use and in those of the learner's fits."""

    minimum: Minimum
    examples: Examples
    objective: Objective
    # For a linear model, the coefficients and then the intercept. None for a kernel.
    parameters: Array | None

    def distance_to(self, base: FittedSample, size: float) -> float:
        """‖h_S − h*‖ in the space of `base`, in which h_S has the norm `size`."""
        if not isinstance(base.point, Expansion):
            assert self.parameters is not None
            coef = self.parameters[None, None, :-1]
            intercept = self.parameters[None, -1:]
            as_fit = LinearFits(coef, np.zeros(1), base.learner.target, intercept)
            return float(base.space.distances(base.point, base.space.embed(as_fit))[0])
        points = base.point.points
        coef = base.point.coef[:, 0]
        if self.parameters is not None:  # the linear kernel's norm is that of the coefficients
            return float(np.linalg.norm(points.T @ coef - self.parameters[:-1]))
        # The inner product of h* with k(x, ·) is its score at x, and each x is an example.
        is_sparse = sparse.issparse(self.examples.X)
        keys = row_keys(sparse.csr_matrix(points) if is_sparse else rows.dense(points))
        scores = [self._score_of_row[key] for key in keys]
        h = self.minimum.h
        return math.sqrt(max(size**2 - 2 * coef @ scores + h @ h, 0))

    @cached_property
    def _score_of_row(self) -> dict[bytes, float]:
        scores = self.minimum.features @ self.minimum.h
        return dict(zip(row_keys(self.examples.X), scores.tolist(), strict=True))


@dataclass
class _Known:
    """What has been computed of one population. Sizes and learners share it where they can."""

    # By whether equal rows are merged, and whether the targets are read as classes.
    examples: dict[tuple[bool, bool], Examples | Unsupported] = field(default_factory=dict)
    # By the objective, and again whether the targets are classes.
    fits: dict[tuple[Objective, bool], PopulationFit | Unsupported] = field(default_factory=dict)
    # By the kernel and the shape of the examples, which merging or a constant feature changes.
    factors: dict[tuple[Kernel | None, int, int], GramFactor] = field(default_factory=dict)
    by_cell: dict[tuple[str, int], PopulationFit | Unsupported] = field(default_factory=dict)


_known_by_source: WeakKeyDictionary[Source, _Known] = WeakKeyDictionary()


def population_fit(cell: Cell) -> PopulationFit | Unsupported:
    """h* for the cell's learner at its size, or why there is none. A process computes it once."""
    known = _known_by_source.setdefault(cell.source, _Known())
    key = (cell.name, cell.n)
    if key not in known.by_cell:
        known.by_cell[key] = _fit_of_cell(cell, known)
    return known.by_cell[key]


def measurable_fit(cell: Cell) -> PopulationFit | Unsupported:
    """The `population_fit`, if the distance to it can be measured in the cell's norm."""
    fit = population_fit(cell)
    if isinstance(fit, Unsupported):
        return fit
    kernel = fit.objective.features.kernel
    if kernel is not None and cell.norm.kernel != kernel:
        return Unsupported("the distance to h* is measured in the kernel's norm; use norm='rkhs'")
    if cell.norm.kind not in ("coefficients", "rkhs"):
        return Unsupported("the distance to h* is measured between coefficients; use norm=2")
    return fit


def estimation_error(cell: Cell, base: FittedSample, size: float) -> float:
    """‖h_S − h*‖ for a fit whose norm is `size`, or NaN where `measurable_fit` gives a reason."""
    fit = measurable_fit(cell)
    return math.nan if isinstance(fit, Unsupported) else fit.distance_to(base, size)


def _fit_of_cell(cell: Cell, known: _Known) -> PopulationFit | Unsupported:
    objective = covered_objective(cell)
    if isinstance(objective, Unsupported):
        return objective
    # Equal rows should share a subgradient at a kink, and would only enlarge a Gram matrix.
    merges = objective.features.kernel is not None or not objective.loss.is_smooth
    has_classes = bool(cell.learner.target.classes)
    if (merges, has_classes) not in known.examples:
        known.examples[merges, has_classes] = examples_of(cell, merges=merges)
    examples = known.examples[merges, has_classes]
    if isinstance(examples, Unsupported):
        return examples
    too_costly = _too_costly(objective, examples, cell.n)
    if too_costly:
        return too_costly

    if (objective, has_classes) not in known.fits:
        try:
            with np.errstate(all="ignore"):  # the certificate shows whatever went wrong
                fit = _solve(objective, examples, known)
        except (np.linalg.LinAlgError, OverflowError):
            fit = _UNCERTIFIED
        known.fits[objective, has_classes] = fit
    return known.fits[objective, has_classes]


def covered_objective(cell: Cell) -> Objective | Unsupported:
    """The mean objective at the cell's size, if the local bounds cover it."""
    if not cell.learner.minimises:
        return Unsupported("h* is known for a learner that minimises an objective, not for SGD")
    objective = cell.learner.training_method(cell.n)
    if isinstance(objective, Unsupported):
        return objective
    assert isinstance(objective, Objective)
    unmet = unmet_assumptions(objective)
    if unmet:
        return unmet
    if not objective.penalty.is_ridge:
        return Unsupported("the local bounds need an ℓ2 penalty: set p=2")
    kernel = objective.features.kernel
    if kernel is not None and kernel.name == "linear":
        return replace(objective, features=replace(objective.features, kernel=None))
    return objective


def _too_costly(objective: Objective, examples: Examples, n: int) -> Unsupported | None:
    count, d = examples.X.shape
    has_kernel = objective.features.kernel is not None

    def width(row_count: int) -> int:
        return row_count if has_kernel else min(row_count, d)

    def seconds_to_solve(row_count: int) -> float:
        cells = row_count * width(row_count)
        if objective.loss.is_smooth:
            return 1e-9 * cells * (width(row_count) + 60)
        return 2e-9 * cells * (width(row_count) + 100) + 1e-5 * row_count

    seconds_for_risk = 1e-8 * count * n if has_kernel else 1e-9 * (examples.X.size + 10 * count)
    allowed = _FREE_SECONDS + _AFFORDABLE_RISKS * seconds_for_risk
    allowed += _AFFORDABLE_FITS * seconds_to_solve(n)
    if seconds_to_solve(count) <= allowed and count * width(count) <= _MOST_CELLS:
        return None
    return Unsupported(
        f"solving for h* exactly on {count:,} rows would cost too much beside samples of this "
        "size: draw a smaller Table, or raise the sizes"
    )


def _solve(objective: Objective, examples: Examples, known: _Known) -> PopulationFit | Unsupported:
    kernel = objective.features.kernel
    has_intercept = objective.intercept is Intercept.PENALISED
    if has_intercept:
        examples = examples.with_constant_feature()
    X, y, probabilities = examples

    if kernel is None and X.shape[1] <= len(y):
        minimum = distribution.minimise(
            rows.dense(X), y, probabilities, objective.loss, objective.lam
        )
        coef = minimum.h
    else:
        key = (kernel, len(y), X.shape[1])
        if key not in known.factors:
            gram = rows.dense(X @ X.T) if kernel is None else kernel(X, X)
            known.factors[key] = gram_factor(gram)
        features, rounding = known.factors[key]
        minimum = distribution.minimise(features, y, probabilities, objective.loss, objective.lam)
        # At the minimum the penalty's gradient balances the examples', which gives h* as their sum.
        dual_coef = -probabilities * minimum.slopes / (2 * objective.lam)
        mismatch = np.linalg.norm(dual_coef @ features - minimum.h)
        minimum = replace(minimum, rounding=float(mismatch + rounding * np.linalg.norm(dual_coef)))
        coef = X.T @ dual_coef

    if not is_small_error(minimum.error, float(np.linalg.norm(minimum.h))):
        return _UNCERTIFIED
    if kernel is not None:
        return PopulationFit(minimum, examples, objective, parameters=None)
    parameters = coef if has_intercept else np.append(coef, 0.0)
    return PopulationFit(minimum, examples, objective, parameters)
