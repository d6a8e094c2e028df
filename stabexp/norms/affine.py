"""ℓq on the coefficients of an affine model, in the coordinates of the model's input.

Behind a scaler, a projection or a target transform, `coef_` is in other coordinates. So the affine
map is recovered from the model's outputs, and is accepted only if it reproduces them.

A map is an array of shape (outputs, terms + 1), with the intercepts in its last column.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from stabexp._types import Array, Estimator, Features
from stabexp.adapters.fits import (
    Encoder,
    Fits,
    LinearFits,
    ModelFit,
    UnalignedError,
    is_scikit_linear,
)
from stabexp.adapters.kernel_fits import kernel_columns_of
from stabexp.data import rows
from stabexp.norms.design_matrix import AS_STORED, Coding, DummyCoding, Matrix
from stabexp.norms.encoded import EncoderMap
from stabexp.norms.probes import CANNOT_EVALUATE, NOT_AFFINE, Probes, allowed_miss
from stabexp.norms.space import NormMismatchError, VectorSpace
from stabexp.theory.bounds import Geometry


class _Evaluation(NamedTuple):
    """A model's scores on the rows of the design matrix Z."""

    Z: Matrix
    scores: Array


class CoefficientSpace(VectorSpace):
    """A point holds, for each output, the coefficients and then the intercept.

    X holds rows that stand for the population. With `on_link`, the coefficients are those of the
    logarithm of the prediction.
    """

    def __init__(
        self, X: Features, q: float, on_link: bool = False, coding: Coding = AS_STORED
    ) -> None:
        self.design = DummyCoding(X, coding)
        self.q = q
        self.on_link = on_link
        self.width = len(self.design.terms) + 1
        self._dual_exponent = Geometry("coefficients", q).dual_exponent
        self._verified_kinds: set[tuple[object, ...]] = set()
        self._last_encoded: tuple[Encoder, EncoderMap] | None = None

    @cached_property
    def probes(self) -> Probes:
        return Probes(self.design)

    def map_of(self, encoder: Encoder) -> EncoderMap:
        """The encoder as an affine map of the terms. Raises NormMismatchError if it is none."""
        if self._last_encoded is None or self._last_encoded[0] is not encoder:
            with _probing():
                self._last_encoded = (encoder, EncoderMap(self.probes, encoder))
        return self._last_encoded[1]

    def embed(self, fits: Fits) -> Array:
        if isinstance(fits, LinearFits):
            parameters = fits.parameters
            if fits.encoder:
                parameters = self.map_of(fits.encoder).to_terms(parameters)
            return parameters.reshape(len(fits), -1)
        if not fits.offers("scores"):
            raise NormMismatchError("it has no decision_function")
        with _probing():
            maps = self._recover_map(fits)[None]

        if (
            self.design.is_identity and not self.on_link
        ):  # the map then gives the scores of raw rows
            fits.affine = LinearFits(maps[..., :-1], fits.errors, fits.target, maps[..., -1])
        return maps.reshape(1, -1)

    def error_factor(self, fits: Fits) -> float:
        if kernel_columns_of(fits):  # their certificate is about another norm
            return math.nan
        # The errors are Euclidean, and for q < 2 the ℓq norm can be larger by this factor.
        norm_ratio = self.width ** max(1 / self.q - 1 / 2, 0)
        if isinstance(fits, LinearFits) and fits.encoder:
            return float(self.map_of(fits.encoder).error_factor(fits) * norm_ratio)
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

        at_checks = _Evaluation(self.probes.check_rows, self._scores(fit, self.probes.check_input))
        evaluations = [at_checks]
        if kind is None:  # any other model may depart from an affine map at its training rows alone
            training_rows = self.design.completed(fit.X)
            scores = self._scores(fit, training_rows)
            evaluations.append(_Evaluation(self.design.to_matrix(training_rows), scores))
        tolerance = allowed_miss(at_checks.scores, self.on_link)

        # The model's own numbers are tried first, since they are free of the probes' rounding.
        stored_map = _map_from_attributes(fit.model)
        if stored_map is not None and self._reproduces(stored_map, evaluations, tolerance):
            if kind is not None:
                self._verified_kinds.add(kind)
            return stored_map
        probed_map = self._map_from_probes(fit)
        if self._reproduces(probed_map, evaluations, tolerance):
            return probed_map
        raise NormMismatchError(NOT_AFFINE)

    def _scores(self, fit: ModelFit, X: Features) -> Array:
        """The outputs that should be affine in X, with the shape (rows, outputs)."""
        outputs: Array = fit.outputs(X, "scores")[0]
        return np.log(outputs) if self.on_link else outputs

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

    def _map_from_probes(self, fit: ModelFit) -> Array:
        slopes, intercept = self.probes.differences(partial(self._scores, fit))
        return np.column_stack([slopes.toarray().T, intercept])


@contextmanager
def _probing() -> Iterator[None]:
    """Whatever goes wrong while a model is probed means that it has no map."""
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about our probes, not the data
            yield
    except NormMismatchError:
        raise
    except UnalignedError as error:
        raise NormMismatchError(str(error)) from error
    except Exception as error:  # the probes leave the range of the data, which some refuse
        raise NormMismatchError(CANNOT_EVALUATE) from error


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
