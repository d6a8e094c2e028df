"""ℓq on the coefficients of an affine model, in the coordinates of the model's input.

Behind a scaler, a projection or a target transform, `coef_` is in other coordinates. So the affine
map is recovered from the model's outputs, and is accepted only if it reproduces them.

A map is an array of shape (outputs, terms + 1), with the intercepts in its last column.
"""

import warnings
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from stabexp._types import Array, Estimator, Features
from stabexp.adapters.fits import Fits, LinearFits, ModelFit, UnalignedError, is_scikit_linear
from stabexp.data import rows
from stabexp.norms.design_matrix import DummyCoding, Matrix
from stabexp.norms.linked import with_intercept
from stabexp.norms.space import NormMismatchError, VectorSpace
from stabexp.theory.bounds import Geometry

# A map is checked on this many rows of the data, and on as many at each of these multiples of the
# data's scale.
_CHECK_ROWS = 64
_CHECK_SCALES = (1, 3, 10)
_SPARSE_CHECK_SCALES = (1, -1, 3, 10)

_PROBES_PER_BLOCK = 512  # so that no d × d array is made

# A map may miss the outputs by this share of their range, and by rounding.
_RELATIVE_TOLERANCE = 1e-9
_ROUNDING = 1e-12

_CANNOT_EVALUATE = "it cannot be evaluated away from the data"


class _ProbePlan(NamedTuple):
    """Where a model is evaluated, in the coordinates of the design matrix."""

    check_rows: Matrix  # a map must reproduce the model's outputs on these
    origin: Array  # the point at which finite differences are taken
    steps: Array  # the step of the finite difference for each term


class _Evaluation(NamedTuple):
    """A model's scores on the rows of the design matrix Z."""

    Z: Matrix
    scores: Array


class CoefficientSpace(VectorSpace):
    """A point holds, for each output, the coefficients and then the intercept.

    X holds rows that stand for the population. With `on_link`, the coefficients are those of the
    logarithm of the prediction.
    """

    def __init__(self, X: Features, q: float, on_link: bool = False) -> None:
        self.design = DummyCoding(X)
        self.q = q
        self.on_link = on_link
        self.width = len(self.design.terms) + 1
        self._dual_exponent = Geometry("coefficients", q).dual_exponent
        self._verified_kinds: set[tuple[object, ...]] = set()

    def embed(self, fits: Fits) -> Array:
        if isinstance(fits, LinearFits):
            return with_intercept(fits).reshape(len(fits), -1)
        if not fits.offers("scores"):
            raise NormMismatchError("it has no decision_function")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # they would be about our probes, not the data
                maps = self._recover_map(fits)[None]
        except NormMismatchError:
            raise
        except UnalignedError as error:
            raise NormMismatchError(str(error)) from error
        except Exception as error:  # the probes leave the range of the data, which some refuse
            raise NormMismatchError(_CANNOT_EVALUATE) from error

        if not (self.design.levels or self.on_link):  # the map then gives the scores of raw rows
            fits.affine = LinearFits(maps[..., :-1], fits.errors, fits.target, maps[..., -1])
        return maps.reshape(1, -1)

    def error_factor(self, fits: Fits) -> float:
        # The errors are Euclidean, and for q < 2 the ℓq norm can be larger by this factor.
        norm_ratio = self.width ** max(1 / self.q - 1 / 2, 0)
        return float(super().error_factor(fits) * norm_ratio)

    def has_intercept(self, point: Array) -> bool:
        intercepts = point.reshape(-1, self.width)[:, -1]
        return bool(intercepts.any())

    def rademacher_sum(self, X: Features, signs: Array, intercept: bool) -> float:
        sums = signs @ self.design.to_matrix(X)
        if intercept:
            sums = np.column_stack([sums, signs.sum(axis=1)])
        return float(np.linalg.norm(sums, self._dual_exponent, axis=1).mean())

    def _recover_map(self, fit: ModelFit) -> Array:
        """The affine map that gives the fit's scores. Raises NormMismatchError if there is none."""
        kind = _linear_model_kind(fit.model)
        if kind in self._verified_kinds:
            stored_map = _map_from_attributes(fit.model)
            if stored_map is not None:
                return stored_map

        at_checks = _Evaluation(self._probe_plan.check_rows, self._scores(fit, self._check_input))
        evaluations = [at_checks]
        if kind is None:  # any other model may depart from an affine map at its training rows alone
            evaluations.append(_Evaluation(self.design.to_matrix(fit.X), self._scores(fit, fit.X)))
        tolerance = self._tolerance(at_checks.scores)

        # The model's own numbers are tried first, since they are free of the probes' rounding.
        stored_map = _map_from_attributes(fit.model)
        if stored_map is not None and self._reproduces(stored_map, evaluations, tolerance):
            if kind is not None:
                self._verified_kinds.add(kind)
            return stored_map
        probed_map = self._map_from_probes(fit)
        if self._reproduces(probed_map, evaluations, tolerance):
            return probed_map
        raise NormMismatchError("its output is not an affine function of the input")

    def _scores(self, fit: ModelFit, X: Features) -> Array:
        """The outputs that should be affine in X, with the shape (rows, outputs)."""
        outputs: Array = fit.outputs(X, "scores")[0]
        return np.log(outputs) if self.on_link else outputs

    def _tolerance(self, scores: Array) -> float:
        """By how much a map may miss these scores."""
        # It rests on how much the scores vary, so that a large offset cannot hide a curve.
        largest_range = np.ptp(scores, axis=0).max()
        magnitude = np.abs(scores).max()
        if self.on_link:  # a logarithm near 0 still carries the rounding of a prediction near 1
            magnitude = max(magnitude, 1.0)
        tolerance: float = _RELATIVE_TOLERANCE * largest_range + _ROUNDING * magnitude
        if not np.isfinite(tolerance):
            raise NormMismatchError(_CANNOT_EVALUATE)
        return tolerance

    def _reproduces(
        self, affine_map: Array, evaluations: list[_Evaluation], tolerance: float
    ) -> bool:
        """Whether the map gives the scores of all the evaluations."""
        output_count = evaluations[0].scores.shape[1]
        if affine_map.shape != (output_count, self.width):
            return False
        coef = affine_map[:, :-1]
        intercept = affine_map[:, -1]
        residuals = (Z @ coef.T + intercept - scores for Z, scores in evaluations)
        return all(np.abs(residual).max() <= tolerance for residual in residuals)

    @cached_property
    def _probe_plan(self) -> _ProbePlan:
        Z = self.design.to_matrix(self.design.X)
        n, d = Z.shape
        values = Z.data if sparse.issparse(Z) else Z
        if not np.isfinite(values).all():
            raise NormMismatchError("the input has missing values")
        data_rows = Z[np.linspace(0, n - 1, min(n, _CHECK_ROWS)).astype(int)]

        if sparse.issparse(Z):  # multiples of the rows stay sparse, which added noise would not
            multiples = [data_rows * scale for scale in _SPARSE_CHECK_SCALES]
            return _ProbePlan(sparse.vstack(multiples, format="csr"), np.zeros(d), np.ones(d))

        # An indicator must stay 0 or 1. Any other term moves about its mean, by its standard
        # deviation if it has one.
        is_indicator = self.design.is_indicator
        origin = np.where(is_indicator, 0, Z.mean(axis=0))
        varies = np.ptp(Z, axis=0) > 0
        steps = np.where(varies, Z.std(axis=0), np.maximum(np.abs(origin), 1))
        noise = np.random.default_rng(0).standard_normal(data_rows.shape) * steps
        check_rows = [data_rows]
        for scale in _CHECK_SCALES:
            check_rows.append(np.where(is_indicator, data_rows, origin + scale * noise))
        return _ProbePlan(np.vstack(check_rows), origin, np.where(is_indicator, 1, steps))

    @cached_property
    def _check_input(self) -> Features:
        """The check rows in the form that the model takes."""
        return self.design.to_features(self._probe_plan.check_rows)

    def _map_from_probes(self, fit: ModelFit) -> Array:
        """The map by finite differences: one step along each term from the origin."""
        check_rows, origin, steps = self._probe_plan
        d = len(steps)
        if sparse.issparse(check_rows):
            unit_vectors_then_origin = sparse.eye(d + 1, d, format="csr")
            scores = self._scores(fit, unit_vectors_then_origin)
            at_origin = scores[-1]
            return np.vstack([scores[:-1] - at_origin, at_origin]).T

        slopes = []
        for start in range(0, d, _PROBES_PER_BLOCK):
            block_steps = steps[start : start + _PROBES_PER_BLOCK]
            shifts = np.eye(len(block_steps), d, start) * steps
            probes_then_origin = origin + np.vstack([shifts, np.zeros(d)])
            scores = self._scores(fit, self.design.to_features(probes_then_origin))
            at_origin = scores[-1]
            slopes.append((scores[:-1] - at_origin) / block_steps[:, None])
        coef = np.vstack(slopes).T
        intercept = at_origin - coef @ origin
        # What is left of a zero intercept is rounding, and must not count as a feature.
        rounding = _ROUNDING * (np.abs(coef) @ (np.abs(origin) + steps))
        intercept[np.abs(intercept) <= rounding] = 0
        return np.column_stack([coef, intercept])


def _linear_model_kind(model: Estimator) -> tuple[object, ...] | None:
    """The type and the classes of a scikit-learn linear model, or None for any other model.

    If the attributes of one such fit give its map, so do those of every fit of the same kind.
    """
    if is_scikit_linear(model) and "coef_" in vars(model):
        return (type(model), *getattr(model, "classes_", ()))
    return None


def _map_from_attributes(model: Estimator) -> Array | None:
    """The map that `coef_` and `intercept_` describe, or None if they describe none."""
    attributes = vars(model) if hasattr(model, "__dict__") else {}
    try:
        coef = np.atleast_2d(rows.dense(attributes["coef_"]))
        intercept = np.asarray(attributes.get("intercept_", 0), float)
        intercept = np.broadcast_to(intercept, len(coef))
    except (KeyError, AttributeError, TypeError, ValueError):
        return None
    return np.column_stack([coef, intercept])
