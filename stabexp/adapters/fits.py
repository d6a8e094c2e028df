"""Fitted hypotheses behind one interface: a batch of linear ones, or one model of any kind.

Outputs have the shape (fits, rows, columns) and are aligned on the population's classes. Their
kind is "scores" (a regressor's predictions, or decision values), "probabilities" or "labels".
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from stabexp._types import Array, Estimator, Features
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.theory.losses import sigmoid, softmax

OUTPUTS = ("probabilities", "scores", "labels")  # the most informative first

_CLASSIFIER_METHODS = {
    "probabilities": "predict_proba",
    "scores": "decision_function",
    "labels": "predict",
}


def is_scikit_linear(model: Estimator) -> bool:
    """These predict from `coef_` alone, and leave their input as it is unless told otherwise."""
    return type(model).__module__.startswith("sklearn.linear_model.")


class UnalignedError(ValueError):
    """A fit has no score for some class, and no number could stand in for it."""


class NeedsRefitError(Exception):
    """The coefficients alone do not give the fitted estimator, so only a plain refit can."""


# From one fit's coefficients (outputs, d), intercepts and error, it makes the estimator that a
# plain fit would give.
ToEstimator: TypeAlias = Callable[[Array, Array | None, float], Estimator]

# From the user's rows to the columns in which a fit is linear: a float array or a sparse matrix.
Encoder: TypeAlias = Callable[[Features], Features]


@dataclass
class LinearFits:
    """A batch of linear fits, each within its error of the exact coefficients.

    They are linear in the user's columns, or else in those that the `encoder` makes of them.
    """

    coef: Array  # (fits, outputs, d)
    errors: Array  # (fits,)
    target: Target
    intercept: Array | None = None  # (fits, outputs)
    calibrated: bool = False  # the sigmoid of a score, or the softmax of several, is a probability
    log_link: bool = False  # the prediction is e to the score
    # What the adapter keeps of a single fit for its fast path: a solution, a run or an estimator.
    model: Any = None
    to_estimator: ToEstimator | None = None
    # With these, an error stands for `axes` times a vector of that length. The intercept is last.
    axes: Array | None = None
    encoder: Encoder | None = None  # fits share their columns if they share this very object
    # For neighbours, a bound on the root mean square error of each one's predictions at the rows
    # of the sample, if their solver has one. A classifier's predictions are its probabilities.
    prediction_errors: Array | None = None
    own_prediction_error: float = (
        math.inf
    )  # the same for one fit, at the rows that it was fitted on

    def __len__(self) -> int:
        return len(self.errors)

    def __getitem__(self, which: Array | list[int] | slice) -> "LinearFits":
        prediction_errors = self.prediction_errors
        return replace(
            self,
            coef=self.coef[which],
            errors=self.errors[which],
            intercept=None if self.intercept is None else self.intercept[which],
            prediction_errors=None if prediction_errors is None else prediction_errors[which],
            model=None,
        )

    @property
    def parameters(self) -> Array:
        """The coefficients and then the intercept, in the shape (fits, outputs, d + 1)."""
        intercept = np.zeros(self.coef.shape[:2]) if self.intercept is None else self.intercept
        return np.concatenate([self.coef, intercept[..., None]], axis=-1)

    def put(self, positions: Array, fit: "LinearFits") -> None:
        """Overwrite the fits at these positions with the single `fit` whose neighbours they are."""
        self.coef[positions] = fit.coef
        self.errors[positions] = fit.errors
        if self.intercept is not None:
            self.intercept[positions] = fit.intercept

    def can_expand_around(self, fit: "LinearFits") -> bool:
        """Whether a `LocalExpansion` of that fit can measure these fits."""
        return self.encoder is fit.encoder

    def estimators(self) -> Iterator[Estimator]:
        """Each fit as a fitted estimator."""
        if self.to_estimator is None:
            raise NeedsRefitError
        for j, coef in enumerate(self.coef):
            intercept = None if self.intercept is None else self.intercept[j].copy()
            yield self.to_estimator(coef.copy(), intercept, float(self.errors[j]))

    def offers(self, kind: str) -> bool:
        """Whether the fits have outputs of this kind."""
        if kind == "probabilities":
            return self.calibrated
        return kind == "scores" or bool(self.target.classes)

    def columns(self, X: Features) -> Features:
        """The matrix that `coef` multiplies, for the user's rows X."""
        return rows.matrix(X) if self.encoder is None else self.encoder(X)

    def outputs(self, X: Features, kind: str) -> Array:
        fit_count, output_count, d = self.coef.shape
        products = np.asarray(self.coef.reshape(-1, d) @ self.columns(X).T)
        products = products.reshape(fit_count, output_count, -1)
        return self._to_outputs(np.swapaxes(products, 1, 2), kind)

    def paired_outputs(self, X: Features, kind: str) -> Array:
        """The outputs of fit k at row k alone, of shape (fits, 1, columns)."""
        products = np.einsum("kcd,kd->kc", self.coef, rows.dense(self.columns(X)))
        return self._to_outputs(products[:, None], kind)

    def predictions(self, X: Features) -> Array:
        """What each fit's `predict` would give."""
        return self._to_predictions(self.outputs(X, "scores"))

    def paired_predictions(self, X: Features) -> Array:
        """The prediction of fit k at row k alone."""
        return np.asarray(self._to_predictions(self.paired_outputs(X, "scores"))[:, 0])

    def _to_predictions(self, scores: Array) -> Array:
        if scores.shape[-1] == 1:
            scores = scores[..., 0]
        elif self.target.classes:
            return np.asarray(self.target.classes[0][scores.argmax(axis=-1)])
        if self.target.classes:
            return np.asarray(self.target.classes[0][(scores > 0).astype(int)])
        return scores

    def _to_outputs(self, products: Array, kind: str) -> Array:
        """From ⟨coef, x⟩ to outputs of this kind."""
        scores = products if self.intercept is None else products + self.intercept[:, None]
        output_count = scores.shape[-1]
        if kind == "labels":
            if output_count > 1:
                return np.asarray(np.eye(output_count)[scores.argmax(axis=-1)])
            return np.asarray(scores > 0, dtype=float)
        if kind == "probabilities":
            return softmax(scores) if output_count > 1 else sigmoid(scores)
        return np.exp(scores) if self.log_link else scores


@dataclass
class ModelFit:
    """One estimator, fitted on (X, y). Its error is NaN unless something certifies it.

    It has the methods of `LinearFits`, as a batch of one.
    """

    model: Estimator
    target: Target
    X: Features
    y: Array
    errors: Array = field(default_factory=lambda: np.full(1, np.nan))
    # The same model as an affine map, once a norm has recovered and checked one.
    affine: LinearFits | None = None
    # For each kind, the last points and their outputs. The norm and the loss often ask for the
    # same points one after the other.
    _last_outputs: dict[str, tuple[Features, Array]] = field(default_factory=dict)

    def __len__(self) -> int:
        return 1

    def estimators(self) -> Iterator[Estimator]:
        yield self.model

    def offers(self, kind: str) -> bool:
        if not self.target.classes:
            return kind == "scores"
        return hasattr(self.model, _CLASSIFIER_METHODS[kind])

    def outputs(self, X: Features, kind: str) -> Array:
        if kind not in self._last_outputs or self._last_outputs[kind][0] is not X:
            values = self._compute(X, kind)
            if not np.isfinite(values).all():
                raise ValueError(f"its {kind} hold NaN or infinite values")
            self._last_outputs[kind] = X, values[None]
        return self._last_outputs[kind][1]

    def predictions(self, X: Features) -> Array:
        return np.asarray(self._call("predict", X))[None]

    def _call(self, method_name: str, X: Features) -> Any:
        """Call one of the model's methods without letting it change X."""
        method = getattr(self.model, method_name)
        answer = None
        # Some models write to their input. Copying many points can cost as much as predicting
        # them, so those are first offered read-only.
        if isinstance(X, np.ndarray) and X.size > 2**15:
            read_only = X.view()
            read_only.flags.writeable = False
            with contextlib.suppress(Exception):
                answer = method(read_only)
        if answer is None:
            answer = method(rows.copy(X))
        return answer.toarray() if sparse.issparse(answer) else answer

    def _compute(self, X: Features, kind: str) -> Array:
        """The outputs, of shape (rows, columns)."""
        m = X.shape[0]
        if not self.target.classes:
            values = np.asarray(self._call("predict", X), dtype=float)
            if values.shape[:1] != (m,) or values.size != m * self.y[0].size:
                raise ValueError(f"predict gave shape {values.shape} for {m} rows")
            return values.reshape(m, -1)
        if kind == "labels":
            return self.target.encode(np.asarray(self._call("predict", X)).reshape(m, -1))
        if kind == "scores":
            return self._aligned_scores(X)
        return self._aligned_probabilities(X)

    def _model_classes(self) -> list[Array]:
        """For each target, the classes that the model knows, in the order of its outputs."""
        classes = getattr(self.model, "classes_", None)
        if len(self.target.classes) > 1:
            if classes is not None and np.ndim(classes[0]) == 1:
                return list(classes)
            return list(self.target.classes)
        if classes is not None:
            return [np.asarray(classes)]
        if self.target.is_binary and not hasattr(self.model, "predict_proba"):
            return list(self.target.classes)
        return [np.unique(self.y)]

    def _aligned_scores(self, X: Features) -> Array:
        """The decision values, in the order of the population's classes."""
        model_classes = self._model_classes()
        for known, wanted in zip(model_classes, self.target.classes, strict=False):
            if not np.array_equal(np.sort(known), wanted):
                raise UnalignedError("a sample lacks a class, and its model has no score for it")
        scores = np.asarray(self._call("decision_function", X), dtype=float)
        scores = scores.reshape(X.shape[0], -1)
        order = np.argsort(model_classes[0])  # `classes_` may be in any order
        has_score_per_class = len(model_classes) == 1 and scores.shape[1] == len(order)
        if has_score_per_class:
            scores = scores[:, order]
            return scores[:, 1:] - scores[:, :1] if self.target.is_binary else scores
        is_reversed = self.target.is_binary and order[0] == 1
        return -scores if is_reversed else scores

    def _aligned_probabilities(self, X: Features) -> Array:
        """The probabilities of the population's classes. A class that the sample lacks gets 0."""
        model_classes = self._model_classes()
        by_target = self._call("predict_proba", X)
        if len(model_classes) == 1:
            by_target = [by_target]
        elif not isinstance(by_target, list):  # a multilabel model gives P(1) for each label
            return np.asarray(by_target, dtype=float)

        m = X.shape[0]
        aligned = []
        for values, known, wanted in zip(
            by_target, model_classes, self.target.classes, strict=True
        ):
            probabilities = np.asarray(values, dtype=float).reshape(m, -1)
            width = probabilities.shape[1]
            if width == len(known) and np.isin(known, wanted).all():
                probabilities = probabilities @ (np.asarray(known)[:, None] == wanted)
            elif width == 2 and len(known) == 1:  # a spare column beside the only class
                probabilities = np.tile(known[0] == wanted, (m, 1)).astype(float)
            elif width != len(wanted) and (width, len(wanted)) != (1, 2):
                raise ValueError(f"predict_proba gave {width} columns for {len(known)} classes")
            aligned.append(Target.drop_complement(probabilities))
        return np.concatenate(aligned, axis=1)


Fits: TypeAlias = LinearFits | ModelFit
