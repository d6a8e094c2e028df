"""The fast path for imputers, scalers and one-hot encoders in front of a linear model.

A neighbour has its own fill values, means, variances and categories, as after a real refit. An
edit whose effect on those is not modelled exactly is left to a real refit.
"""

import copy
import math
import warnings
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from stabexp._types import Array, Estimator, Features, Sample
from stabexp.adapters import recognition
from stabexp.adapters.edited_variable import EditedVariable
from stabexp.adapters.fits import Fits, LinearFits
from stabexp.adapters.learner import Batch, Learner
from stabexp.adapters.minimised import Minimised
from stabexp.adapters.pipelines import Preprocessing, divide
from stabexp.adapters.preprocessed import Preprocessed, warn_of_changed_columns
from stabexp.adapters.traced_columns import Traced, UntraceableError, is_traceable, trace
from stabexp.adapters.traced_sample import TracedSample, masked_variables
from stabexp.adapters.traced_solution import FEWEST_SHARING_EDITS, TracedSolution, traced_solver
from stabexp.data import rows
from stabexp.data.changes import Changes, Removals, Replacements
from stabexp.learners.columns import Columns
from stabexp.learners.solvers.edits import RowEdits
from stabexp.learners.solvers.solution import NoMinimiserError, Shape
from stabexp.learners.solvers.whitened_solution import WhitenedSolution

_MOST_CELLS = 2.5e7  # of the encoded sample, which is made dense


class MaskedEncoder:
    """Fitted preprocessing, followed by the masks of missing values of a `TracedSolution`."""

    def __init__(self, preprocessing: Preprocessing, column_count: int) -> None:
        self.preprocessing = preprocessing
        self.columns = trace(preprocessing.steps, column_count)
        self.masked = masked_variables(self.columns)

    def __call__(self, X: Features) -> Features:
        output = self.preprocessing(X)
        if not self.masked:
            return output
        masks = np.array([variable.is_missing(X) for variable in self.masked], dtype=float).T
        if sparse.issparse(output):
            return sparse.hstack([output, sparse.csr_matrix(masks)], format="csr")
        return np.hstack([output, masks])


class _LazySolution:
    """Most fits are never asked for neighbours, so they do not pay for what those need."""

    def __init__(
        self, fit: LinearFits, encoder: MaskedEncoder, last_step: Minimised, sample: Sample
    ) -> None:
        self.fit = fit  # in the preprocessing's own columns
        self.encoder = encoder
        self.last_step = last_step
        self.sample = sample

    @cached_property
    def solution(self) -> TracedSolution | None:
        X, y = self.sample
        step = self.last_step
        try:
            sample = TracedSample(self.encoder.columns, self.encoder.preprocessing, X)
            problem = recognition.training_problem(
                step.objective, step.target, sample.design, y, step.weights
            )
            return TracedSolution(sample, replace(problem, start=self.fit.parameters.squeeze()))
        except (UntraceableError, NoMinimiserError):
            return None


class TracedPipeline(Preprocessed):
    """It fits as any pipeline does, and gets its neighbours from a `TracedSolution`."""

    batches: tuple[type[Changes], ...] = (Replacements, Removals)

    @classmethod
    def suits_pipeline(
        cls, pipeline: Learner, population: list[Sample], last_step: Minimised
    ) -> bool:
        """Whether the fast path can take most samples. The arguments are the constructor's."""
        divided = divide(pipeline.seeded(0))
        if divided is None or not all(map(is_traceable, divided.preprocessing.steps)):
            return False
        objective = last_step.objective
        solver = traced_solver(objective, is_weighted=pipeline.weights is not None)
        if not last_step.batches or solver is None:
            return False
        X, y = rows.join(population)
        if sparse.issparse(X) or X.ndim != 2:
            return False
        with warnings.catch_warnings(action="ignore"):  # they show in the real fits
            output = divided.preprocessing.fit_transform(X, y)
        try:
            columns = trace(divided.preprocessing.steps, X.shape[1])
        except UntraceableError:
            return False
        if math.isinf(_values_held(last_step, len(population[0][1]), len(columns))):
            return False
        # Without a penalty, the columns of an encoder that drops none have no single minimiser.
        if not objective.is_penalised and len(Columns(output, objective.has_offset).unused):
            return False
        try:
            return solver is WhitenedSolution or _mostly_shares_fills(columns, X)
        except UntraceableError:
            return False

    def solver_values(self, n: int) -> float:
        # A sample that is too large for the fast path gets real refits.
        fast_path = _values_held(self.last_step, n, self.last_step.n_features)
        return super().solver_values(n) + (0 if math.isinf(fast_path) else fast_path)

    def neighbour_cost(self, n: int, d: int) -> float:
        # Each variable adds a little work, and the distances may take a pass over the points.
        return self.last_step.neighbour_cost(n, self.last_step.n_features) + 1e-6 * d

    def near(self, fit: Fits) -> Learner:
        if isinstance(fit, LinearFits) and isinstance(fit.model, _LazySolution):
            return super().near(fit.model.fit)
        return super().near(fit)

    def fit(self, X: Features, y: Array, seed: int, *, reseed: bool = False) -> Fits:
        fit = super().fit(X, y, seed, reseed=reseed)
        if not (isinstance(fit, LinearFits) and isinstance(fit.encoder, Preprocessing)):
            return fit
        width = fit.coef.shape[2]
        try:
            encoder = MaskedEncoder(fit.encoder, X.shape[1])
        except UntraceableError:
            return fit
        if math.isinf(_values_held(self.last_step, len(y), width)):
            return fit

        def to_estimator(coef: Array, intercepts: Array | None, error: float) -> Estimator:
            assert fit.to_estimator
            return fit.to_estimator(coef[:, :width], intercepts, error)

        # This fit's own fills are in its columns, so its masks have the exact coefficient 0.
        mask_places = [width] * len(encoder.masked)
        axes = fit.axes
        if axes is not None:
            by_score = axes.reshape(-1, width + 1, axes.shape[1])
            axes = np.concatenate(np.insert(by_score, mask_places, 0, axis=1))
        last_step = copy.copy(self.last_step)
        last_step.weights = self.weights
        return replace(
            fit,
            coef=np.insert(fit.coef, mask_places, 0, axis=2),
            intercept=fit.parameters[..., -1],  # even without one, a neighbour's centre gives one
            axes=axes,
            encoder=encoder,
            model=_LazySolution(fit, encoder, last_step, (X, y)),
            to_estimator=to_estimator,
        )

    def neighbours(
        self, fit: LinearFits, X: Features, y: Array, changes: Changes, goals: Array | None = None
    ) -> Batch | None:
        if not isinstance(fit.model, _LazySolution) or fit.model.solution is None:
            return None
        solution = fit.model.solution
        last_step = fit.model.last_step
        try:
            edited = solution.sample.edited(changes)
        except UntraceableError:
            return None
        edits = RowEdits.removing(changes.at, edited.new_rows.shape[2])
        if isinstance(changes, Replacements):
            y_new = self.target.for_loss(changes.incoming()[1]).reshape(changes.at.shape)
            edits = RowEdits(changes.at, edited.new_rows, y_new, last_step.new_weights(changes))
        tolerance = replace(last_step.solver_tolerance, goals=goals)
        neighbours = solution.neighbours(edits, edited, tolerance)

        assert neighbours.intercepts is not None
        is_solved = np.isfinite(neighbours.errors)
        if (is_solved & edited.loses_column).any():
            warn_of_changed_columns()
        fits = replace(
            fit,
            coef=neighbours.coef.reshape(len(changes), *fit.coef.shape[1:]),
            intercept=neighbours.intercepts.reshape(len(changes), -1),
            errors=neighbours.errors,
            axes=neighbours.error_axes,
            model=None,
            to_estimator=None,  # each neighbour has fitted steps of its own
        )

        def sharper(which: Array, goals: Array) -> Batch | None:
            return self.neighbours(fit, X, y, changes[which], goals)

        return Batch(fits, is_solved, tolerance=last_step.distance_tolerance, sharper=sharper)


def _mostly_shares_fills(columns: Traced, X: Features) -> bool:
    """Whether most removals of one row give the same fills as several others. A mean does not."""
    n = X.shape[0]
    fills = [np.zeros(n)]
    for variable in masked_variables(columns):
        values = variable.values(X)
        if np.isnan(values).any():
            edited = EditedVariable(variable, values, np.arange(n)[:, None], np.empty((n, 0)))
            fills.append(edited.fills)
    _, counts = np.unique(np.column_stack(fills), axis=0, return_counts=True)
    return bool(counts[counts >= FEWEST_SHARING_EDITS].sum() >= n / 2)


def _values_held(last_step: Minimised, n: int, width: int) -> float:
    """The peak count of numbers that the fast path adds to a fit; infinite if it declines."""
    solver = traced_solver(last_step.objective, is_weighted=last_step.weights is not None)
    if solver is None or n * width > _MOST_CELLS:
        return math.inf
    shape = Shape(n, width, n * width, last_step.outputs)
    # The solution with the sample's own fills stays while one with other fills is made. Each has a
    # dense design of its own, and the steps' output is made dense to confirm the first.
    return 2 * solver.values_held(last_step.objective, shape) + 3.0 * n * width
