"""ℓq on the coefficients of an affine model, in the coordinates of its input.

`coef_` is in other coordinates behind a scaler, a projection or a target transform. So the map
is recovered from the model's outputs, and accepted only if it reproduces them.
"""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stabexp._types import Array, Features
from stabexp.adapters.fits import Fits, LinearFits, ModelFit, UnalignedError, is_scikit_linear
from stabexp.data import encoding, rows
from stabexp.norms.linked import with_intercept
from stabexp.norms.space import NormMismatchError, VectorSpace
from stabexp.theory.bounds import Geometry


class Design:
    """Rows of the input as numeric terms, and back. A text column gives one term a category."""

    def __init__(self, X: Features) -> None:
        self.X = X
        self.levels: dict[Any, list[str]] = {}
        self.terms = rows.column_names(X)
        self.owners: list[tuple[Any, str | None]] = []
        if isinstance(X, pd.DataFrame):
            self.levels = {c: encoding.levels(X[c]) for c in X if encoding.is_text(X[c])}
            for c in X:
                self.owners += (
                    [(c, v) for v in self.levels[c][1:]] if c in self.levels else [(c, None)]
                )
            self.terms = [str(c) if v is None else f"{c}={v}" for c, v in self.owners]
            usable = all(t.kind not in "mM" for t in X.dtypes)
        else:
            usable = rows.is_numeric(X)
        if not usable or len(self.terms) > max(encoding.MAX_COLUMNS, X.shape[-1]):
            raise NormMismatchError("the input is not a table of numbers and categories")
        self.is_category = np.zeros(len(self.terms), dtype=bool)
        if self.levels:
            self.is_category[:] = [level is not None for _, level in self.owners]

    def matrix(self, X: Features) -> Any:
        if not self.levels:
            return rows.matrix(X)
        columns = [X[c] if v is None else encoding.labels(X[c]) == v for c, v in self.owners]
        return rows.dense(pd.concat(columns, axis=1))

    def features(self, Z: Any) -> Features:
        if not isinstance(self.X, pd.DataFrame):
            return Z
        columns = {c: Z[:, j] for j, (c, level) in enumerate(self.owners) if level is None}
        for c, levels in self.levels.items():
            own = Z[:, [owner == c for owner, _ in self.owners]]
            texts = list(encoding.labels(self.X[c]))
            examples = np.array([texts.index(level) for level in levels])
            chosen = examples[(own @ np.arange(1, len(levels))).astype(int)]
            columns[c] = self.X[c].iloc[chosen].reset_index(drop=True)
        return pd.DataFrame(columns)[self.X.columns]


class CoefficientSpace(VectorSpace):
    """A point holds, for each output, the coefficients and then the intercept.

    `on_link`, they are those of the logarithm of the prediction.
    """

    def __init__(self, X: Features, q: float, on_link: bool = False) -> None:
        self.design, self.q, self.on_link = Design(X), q, on_link
        self.width = len(self.design.terms) + 1
        self._trusted: set[Any] = set()
        self.dual = Geometry("coefficients", q).dual_exponent

    def embed(self, fits: Fits) -> Array:
        if isinstance(fits, LinearFits):
            return with_intercept(fits).reshape(len(fits), -1)
        if not fits.offers("scores"):
            raise NormMismatchError("it has no decision_function")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # they would be about our probes, not the data
                found = self._recover(fits)[None]
            if not (self.design.levels or self.on_link):
                fits.affine = LinearFits(found[..., :-1], fits.errors, fits.target, found[..., -1])
            return found.reshape(1, -1)
        except NormMismatchError:
            raise
        except UnalignedError as error:
            raise NormMismatchError(str(error)) from error
        except Exception as error:  # the probes leave the range of the data, which some refuse
            raise NormMismatchError("it cannot be evaluated away from the data") from error

    @cached_property
    def _frame(self) -> tuple[Any, Array, Array]:
        """Rows to check on, and the origin and the steps of the probes."""
        Z, fixed = self.design.matrix(self.design.X), self.design.is_category
        if not np.isfinite(Z.data if sparse.issparse(Z) else Z).all():
            raise NormMismatchError("the input has missing values")
        some = Z[np.linspace(0, Z.shape[0] - 1, min(Z.shape[0], 64)).astype(int)]
        if sparse.issparse(Z):
            checks = sparse.vstack([some * far for far in (1, -1, 3, 10)], format="csr")
            return checks, np.zeros(Z.shape[1]), np.ones(Z.shape[1])
        origin, spread = np.where(fixed, 0, Z.mean(axis=0)), Z.std(axis=0)
        steps = np.where(np.ptp(Z, axis=0) > 0, spread, np.maximum(np.abs(origin), 1))
        noise = np.random.default_rng(0).standard_normal(some.shape) * steps
        far = [np.where(fixed, some, origin + times * noise) for times in (1, 3, 10)]
        return np.vstack([some, *far]), origin, np.where(fixed, 1, steps)

    @cached_property
    def _check_points(self) -> Features:
        return self.design.features(self._frame[0])

    def _scores(self, fit: ModelFit, X: Features) -> Array:
        outputs: Array = fit.outputs(X, "scores")[0]
        return np.log(outputs) if self.on_link else outputs

    def _recover(self, fit: ModelFit) -> Array:
        # What holds for one fit of such a model holds for all that know the same classes.
        is_plain = is_scikit_linear(fit.model) and "coef_" in vars(fit.model)
        kind = is_plain and (type(fit.model), *getattr(fit.model, "classes_", ()))
        if kind in self._trusted and (declared := self._declared(fit)) is not None:
            return declared
        evidence = [(self._frame[0], self._scores(fit, self._check_points))]
        if not is_plain:  # another may bend at its own rows
            evidence.append((self.design.matrix(fit.X), self._scores(fit, fit.X)))
        shape = (evidence[0][1].shape[1], self.width)
        # Relative to how much the outputs vary, so that a large offset cannot hide a bend.
        tolerance = 1e-9 * np.ptp(evidence[0][1], axis=0).max()
        tolerance += 1e-12 * max(np.abs(evidence[0][1]).max(), self.on_link)
        if not np.isfinite(tolerance):
            raise NormMismatchError("it cannot be evaluated away from the data")
        # The model's own numbers are free of the probes' rounding, if they pass the same test.
        for guess in (self._declared, self._probed):
            found = guess(fit)
            if found is None or found.shape != shape:
                continue
            misfits = (Z @ found[:, :-1].T + found[:, -1] - seen for Z, seen in evidence)
            if all(np.abs(misfit).max() <= tolerance for misfit in misfits):
                if is_plain and guess == self._declared:
                    self._trusted.add(kind)
                return found
        raise NormMismatchError("its output is not an affine function of the input")

    def _declared(self, fit: ModelFit) -> Array | None:
        own = vars(fit.model) if hasattr(fit.model, "__dict__") else {}
        try:
            coef = np.atleast_2d(rows.dense(own["coef_"]))
            intercept = np.broadcast_to(np.asarray(own.get("intercept_", 0), float), len(coef))
        except (KeyError, AttributeError, TypeError, ValueError):
            return None
        return np.column_stack([coef, intercept])

    def _probed(self, fit: ModelFit) -> Array:
        checks, origin, steps = self._frame
        d = len(steps)
        if sparse.issparse(checks):
            probes = sparse.eye(d + 1, d, format="csr")
            values = self._scores(fit, probes)
            return np.vstack([values[:-1] - values[-1], values[-1]]).T
        slopes = []
        for start in range(0, d, 512):  # in blocks, so that no d×d array is made
            shifts = np.eye(min(512, d - start), d, start) * steps
            probes = origin + np.vstack([shifts, np.zeros(d)])
            values = self._scores(fit, self.design.features(probes))
            slopes.append((values[:-1] - values[-1]) / steps[start : start + 512, None])
        coef = np.vstack(slopes).T
        intercept = values[-1] - coef @ origin
        # What is left of a zero intercept is rounding, and must not count as a feature.
        intercept[np.abs(intercept) <= 1e-12 * (np.abs(coef) @ (np.abs(origin) + steps))] = 0
        return np.column_stack([coef, intercept])

    def stretch(self, fits: Fits) -> float:
        return float(super().stretch(fits) * self.width ** max(1 / self.q - 1 / 2, 0))

    def has_intercept(self, point: Array) -> bool:
        return bool(point.reshape(-1, self.width)[:, -1].any())

    def signed_sum(self, X: Features, signs: Array, intercept: bool) -> float:
        sums = signs @ self.design.matrix(X)
        if intercept:
            sums = np.column_stack([sums, signs.sum(axis=1)])
        return float(np.linalg.norm(sums, self.dual, axis=1).mean())
