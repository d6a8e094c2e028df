"""Fitted hypotheses behind one interface: a batch of linear ones, or one model of any kind.

Outputs have the shape (fits, rows, columns) and are aligned on the population's classes. Their
kind is "scores" (a regressor's predictions, or decision values), "probabilities" or "labels".
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from stabexp._types import Array, Features
from stabexp.adapters.target import Target
from stabexp.data import rows
from stabexp.theory.losses import sigmoid

OUTPUTS = ("probabilities", "scores", "labels")  # the most telling first


def is_scikit_linear(model: Any) -> bool:
    """These predict from `coef_` alone, and leave their input as it is unless told otherwise."""
    return type(model).__module__.startswith("sklearn.linear_model.")


class UnalignedError(ValueError):
    """A fit has no score for some class, and no number could stand in for it."""


class NeedsRefitError(Exception):
    """The coefficients alone do not give the fitted estimator, so only a plain refit can."""


@dataclass
class LinearFits:
    """Coefficients of shape (fits, outputs, d), each within `errors` of its exact value."""

    coef: Array
    errors: Array
    target: Target
    intercept: Array | None = None
    calibrated: bool = False
    model: Any = None
    # Makes the estimator that a plain fit with these coefficients, intercepts and error gives.
    dress: Callable[[Array, Array | None, float], Any] | None = None
    log_link: bool = False  # it predicts e to the score
    # With these, an error is `axes` times a vector of that length; the intercept comes last.
    axes: Array | None = None

    def __len__(self) -> int:
        return len(self.errors)

    def __getitem__(self, which: Any) -> "LinearFits":
        intercept = None if self.intercept is None else self.intercept[which]
        coef, errors = self.coef[which], self.errors[which]
        return replace(self, coef=coef, errors=errors, intercept=intercept, model=None)

    def estimators(self) -> Iterator[Any]:
        if self.dress is None:
            raise NeedsRefitError
        for j, coef in enumerate(self.coef):
            intercept = None if self.intercept is None else self.intercept[j].copy()
            yield self.dress(coef.copy(), intercept, float(self.errors[j]))

    def offers(self, kind: str) -> bool:
        return kind == "scores" or (
            self.calibrated if kind != "labels" else bool(self.target.classes)
        )

    def outputs(self, X: Features, kind: str) -> Array:
        k, c, d = self.coef.shape
        scores = np.asarray(self.coef.reshape(k * c, d) @ rows.matrix(X).T).reshape(k, c, -1)
        return self._finish(np.swapaxes(scores, 1, 2), kind)

    def own_outputs(self, X: Features, kind: str) -> Array:
        """The outputs of fit k at row k alone."""
        return self._finish(np.einsum("kcd,kd->kc", self.coef, rows.dense(X))[:, None], kind)

    def predictions(self, X: Features) -> Array:
        return self._decided(self.outputs(X, "scores"))

    def own_predictions(self, X: Features) -> Array:
        return np.asarray(self._decided(self.own_outputs(X, "scores"))[:, 0])

    def _decided(self, scores: Array) -> Array:
        scores = scores[..., 0] if scores.shape[-1] == 1 else scores
        return self.target.classes[0][(scores > 0).astype(int)] if self.target.classes else scores

    def _finish(self, scores: Array, kind: str) -> Array:
        if self.intercept is not None:
            scores = scores + self.intercept[:, None]
        if kind == "labels":
            return np.asarray(scores > 0, dtype=float)
        if self.log_link:
            return np.exp(scores)
        return sigmoid(scores) if kind == "probabilities" else scores


@dataclass
class ModelFit:
    """One estimator, fitted on (X, y). Its error is NaN unless something certifies it."""

    model: Any
    target: Target
    X: Features
    y: Array
    errors: Array = field(default_factory=lambda: np.full(1, np.nan))
    # The same model as an affine map, once a norm has recovered and checked one.
    affine: LinearFits | None = None
    _kept: dict[str, tuple[Features, Array]] = field(default_factory=dict)

    def __len__(self) -> int:
        return 1

    def estimators(self) -> Iterator[Any]:
        yield self.model

    def offers(self, kind: str) -> bool:
        if not self.target.classes:
            return kind == "scores"
        method = {"scores": "decision_function", "probabilities": "predict_proba"}
        return hasattr(self.model, method.get(kind, "predict"))

    def outputs(self, X: Features, kind: str) -> Array:
        # The norm and the loss often ask for the same points one after the other.
        if kind not in self._kept or self._kept[kind][0] is not X:
            values = self._compute(X, kind)
            if not np.isfinite(values).all():
                raise ValueError(f"its {kind} hold NaN or infinite values")
            self._kept[kind] = X, values[None]
        return self._kept[kind][1]

    def predictions(self, X: Features) -> Array:
        return np.asarray(self._call("predict", X))[None]

    def _call(self, method: str, X: Features) -> Any:
        call, result = getattr(self.model, method), None
        # Some models write to their input. Copying many points can cost as much as predicting
        # them, so those are first offered read-only.
        if isinstance(X, np.ndarray) and X.size > 2**15:
            view = X.view()
            view.flags.writeable = False
            with contextlib.suppress(Exception):
                result = call(view)
        if result is None:
            result = call(rows.copy(X))
        return result.toarray() if sparse.issparse(result) else result

    def _compute(self, X: Features, kind: str) -> Array:
        m = X.shape[0]
        if not self.target.classes:
            values = np.asarray(self._call("predict", X), dtype=float)
            if values.shape[:1] != (m,) or values.size != m * self.y[0].size:
                raise ValueError(f"predict gave shape {values.shape} for {m} rows")
            return values.reshape(m, -1)
        if kind == "labels":
            labels = np.asarray(self._call("predict", X)).reshape(m, -1)
            return self.target.encode(labels)
        seen = self._seen_classes()
        if kind == "scores":
            return self._scores(X, seen)
        return self._aligned(self._call("predict_proba", X), seen, m)

    def _scores(self, X: Features, seen: list[Array]) -> Array:
        if not all(map(np.array_equal, map(np.sort, seen), self.target.classes)):
            raise UnalignedError("a sample lacks a class, and its model has no score for it")
        scores = np.asarray(self._call("decision_function", X), dtype=float)
        scores, order = scores.reshape(X.shape[0], -1), np.argsort(seen[0])
        if len(seen) == 1 and scores.shape[1] == len(order):
            scores = scores[:, order]  # `classes_` may be in any order
            return scores[:, 1:] - scores[:, :1] if self.target.is_binary else scores
        return -scores if self.target.is_binary and order[0] else scores

    def _seen_classes(self) -> list[Array]:
        known: Any = getattr(self.model, "classes_", None)
        if len(self.target.classes) > 1:
            per_output = known is not None and np.ndim(known[0]) == 1
            return list(known if per_output else self.target.classes)
        if known is None and self.target.is_binary and not hasattr(self.model, "predict_proba"):
            return list(self.target.classes)
        return [np.unique(self.y) if known is None else np.asarray(known)]

    def _aligned(self, found: Any, seen: list[Array], m: int) -> Array:
        if len(seen) > 1 and not isinstance(found, list):  # multilabel: P(1) for each label
            return np.asarray(found, dtype=float)
        blocks = []
        for given, own, labels in zip(
            found if len(seen) > 1 else [found], seen, self.target.classes, strict=True
        ):
            given = np.asarray(given, dtype=float).reshape(m, -1)
            if given.shape[1] == len(own) and np.isin(own, labels).all():
                given = given @ (np.asarray(own)[:, None] == labels)
            elif given.shape[1] == 2 and len(own) == 1:  # a spare column beside the only class
                given = np.tile(own[0] == labels, (m, 1)).astype(float)
            elif given.shape[1] != len(labels) and (given.shape[1], len(labels)) != (1, 2):
                raise ValueError(
                    f"predict_proba gave {given.shape[1]} columns for {len(own)} classes"
                )
            blocks.append(Target.informative(given))
        return np.concatenate(blocks, axis=1)


Fits: TypeAlias = LinearFits | ModelFit
