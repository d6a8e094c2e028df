"""Which norm to measure a learner in, and what to fall back on if a fit does not suit it."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pandas as pd
from scipy import sparse

from stabexp._types import Estimator, Features
from stabexp.adapters.fits import OUTPUTS, Fits, LinearFits
from stabexp.adapters.kernel_machines import is_kernel_machine, kernel_of
from stabexp.adapters.pipelines import divide
from stabexp.adapters.readers import has_log_link
from stabexp.data import encoding, rows
from stabexp.errors import InputError, Unsupported, check_choice, check_number
from stabexp.norms.affine import CoefficientSpace
from stabexp.norms.design_matrix import AS_STORED, Coding
from stabexp.norms.function import FunctionSpace, Layout
from stabexp.norms.networks import parameters
from stabexp.norms.predictions import PredictionSpace
from stabexp.norms.rkhs import KernelSpace
from stabexp.norms.space import NormMismatchError, Space
from stabexp.theory.kernels import Kernel

T = TypeVar("T")


# A user's norm: it reads an array, or a dict of names to arrays, from a fitted model.
NormFunction = Callable[[Any], Any]
NormChoice = str | float | NormFunction


@dataclass(frozen=True)
class Norm:
    """A recipe for a space, small enough to send to a worker."""

    kind: str  # "coefficients", "rkhs", "predictions", "parameters" or "function"
    q: float = 2.0
    outputs: str = "scores"  # the kind of predictions that are compared
    kernel: Kernel | None = None
    function: NormFunction | None = None
    layout: Layout | None = None  # the shapes that the function gave for the first fit
    points: Features | None = None  # the user's own, at which predictions are compared
    on_link: bool = False  # the coefficients are those of a logarithm
    coding: Coding = AS_STORED  # how the columns become the terms that have coefficients
    fails_unaligned: bool = False  # a fit that lacks a class fails, and the norm stays

    def space(self, X: Features) -> Space:
        """The space in which fits are compared. X stands for the population."""
        if self.kind == "coefficients":
            return self.coefficient_space(X)
        if self.function:
            return FunctionSpace(self.function, self.layout)
        if self.kernel:
            return KernelSpace(self.kernel)
        points = X if self.points is None else self.points
        return PredictionSpace(points, self.outputs, self.fails_unaligned)

    def coefficient_space(self, X: Features) -> CoefficientSpace:
        return CoefficientSpace(X, self.q, self.on_link, self.coding)

    def with_kernel_of(self, estimator: Estimator, d: int) -> "Norm":
        """The same norm for this estimator, since a function of n may change the kernel."""
        if self.kind != "rkhs":
            return self
        kernel = kernel_of(estimator, d)
        if isinstance(kernel, Unsupported):
            raise NormMismatchError(kernel.reason)
        return replace(self, kernel=kernel)

    @property
    def is_linear(self) -> bool:
        """Whether a model's score is the inner product of its point with the features."""
        return self.kind in ("coefficients", "rkhs") and not self.on_link

    @property
    def name(self) -> str:
        return f"l{self.q:g}" if self.kind == "coefficients" else self.kind

    def describe(self, is_classifier: bool) -> str:
        if self.kind == "coefficients":
            scale = " on the scale of the link" if self.on_link else ""
            return (
                f"the ℓ{self.q:g} norm of the coefficients{scale}, an intercept counting as one "
                "more"
            )
        if self.kind == "parameters":
            return "the ℓ2 norm of the network’s weights and biases"
        if self.function:
            return f"the ℓ2 norm of what {norm_setting(self.function)} reads from the model"
        if self.kernel:
            return f"the RKHS norm of the {self.kernel.name} kernel"
        what = f"predicted {self.outputs}" if is_classifier else "predictions"
        where = "" if self.points is None else f" at the {self.points.shape[0]:,} given points"
        return f"the root mean square of the {what}{where}"


def check_norm(norm: object) -> NormChoice:
    """A name, a number q of at least 1, or a function."""
    if isinstance(norm, str):
        return check_choice(
            "norm (a number q gives ℓq)", norm, ("auto", "rkhs", "predictions", "parameters")
        )
    if callable(norm):
        return norm
    return check_number("norm", norm, 1, math.inf, ends="[]")


def function_of(norm: NormChoice) -> NormFunction | None:
    """What reads the vectors from a model, in a norm that has such a function."""
    if callable(norm):
        return norm
    return parameters if norm == "parameters" else None


def norm_at(norm: object, points: object) -> NormChoice:
    """The checked norm. Given `points`, "auto" becomes "predictions"."""
    checked = check_norm(norm)
    if points is None:
        return checked
    if checked not in ("auto", "predictions"):
        raise InputError(
            f"points say where predictions are compared, but norm={norm_setting(norm)} compares "
            "none. Use norm='predictions', or leave points out."
        )
    return "predictions"


def norm_setting(norm: object) -> str:
    """The user's choice of norm, as a result records it."""
    if callable(norm):
        return f"the function {getattr(norm, '__name__', type(norm).__name__)}"
    return str(norm)


@dataclass
class NormLadder:
    """The norms that may suit one learner, best first, and why better ones did not.

    The first of the `rungs` is in use. It is dropped as soon as a fit does not suit it.
    """

    asked: NormChoice
    rungs: list[Norm]
    reasons: list[str]
    has_dropped_outputs: bool = False  # some kind of predictions did not suit

    @property
    def norm(self) -> Norm:
        if not self.rungs:
            raise InputError(
                f"norm={self.asked!r} does not suit this learner: {'; '.join(self.reasons)}. "
                "Use norm='auto' or norm='predictions'."
            )
        return self.rungs[0]

    def step_down(self, reason: str) -> None:
        dropped = self.rungs.pop(0)
        if dropped.kind == "predictions":
            self.has_dropped_outputs = True
        if reason not in self.reasons:
            self.reasons.append(reason)

    @property
    def is_coarse(self) -> bool:
        """Whether only labels are left, after outputs that would show small moves too."""
        return self.norm.outputs == "labels" and self.has_dropped_outputs

    def note(self, is_classifier: bool) -> str:
        because = f", since {'; '.join(self.reasons)}" if self.reasons else ""
        return f"Distances are {self.norm.describe(is_classifier)}{because}."


def ladder_for(
    norm: NormChoice, fit: Fits, estimator: Estimator, X: Features, points: Features | None = None
) -> NormLadder:
    """The norms to try, from the first that suits this fit. X stands for the population."""
    rungs = []
    reasons = []
    # On text columns the size of a coefficient vector depends on the choice of coding.
    has_text = isinstance(X, pd.DataFrame) and not rows.is_numeric(X)
    function = function_of(norm)
    if function:
        rungs.append(Norm("function" if callable(norm) else "parameters", function=function))
    elif not isinstance(norm, str) or (norm == "auto" and not has_text):
        # Released programs rely on "auto" comparing the predictions of a log-link model's solver.
        on_link = has_log_link(estimator) and (norm != "auto" or isinstance(fit, LinearFits))
        q = norm if isinstance(norm, float) else 2.0
        rungs.append(Norm("coefficients", q, on_link=on_link))
    elif norm == "auto":
        reasons.append("the input has text columns")
    if norm == "rkhs" or (norm == "auto" and is_kernel_machine(estimator)):
        kernel = kernel_of(estimator, X.shape[-1])
        if isinstance(kernel, Unsupported):
            reasons.append(kernel.reason)
        else:
            rungs.append(Norm("rkhs", kernel=kernel))
    if norm in ("auto", "predictions"):
        rungs += [
            Norm("predictions", outputs=kind, points=points) for kind in OUTPUTS if fit.offers(kind)
        ]
    ladder = NormLadder(norm, rungs, reasons)
    descend({"": ladder}, lambda: ladder.norm.space(X).embed(fit))
    return ladder


def ladder_for_terms(fit: Fits, estimator: Estimator, X: Features) -> NormLadder:
    """The norm in which to read a model's terms. Raises InputError if the model is not affine."""
    norm = Norm("coefficients", on_link=has_log_link(estimator), coding=_coding(fit, estimator, X))
    ladder = NormLadder(2.0, [norm], [])
    descend({"": ladder}, lambda: ladder.norm.space(X).embed(fit))
    return ladder


def _coding(fit: Fits, estimator: Estimator, X: Features) -> Coding:
    """A pipeline may take numbers as the names of categories, and may fill in missing numbers."""
    if X.ndim != 2 or sparse.issparse(X) or divide(estimator) is None:
        return AS_STORED
    frame = pd.DataFrame(X).infer_objects()
    fitted = divide(next(fit.estimators()))
    if fitted is None:  # a booster's pipeline is fitted inside a wrapper, and has no terms anyway
        return AS_STORED
    categorical = []
    for position in fitted.preprocessing.categorical_columns(X):
        column = frame.iloc[:, position]
        if encoding.is_text(column) or (column.dtype.kind in "biuf" and _is_whole(column)):
            categorical.append(position)
    numbers = frame.drop(columns=frame.columns[categorical]).select_dtypes("number")
    return Coding(tuple(categorical), fills_missing=bool(numbers.isna().any(axis=None)))


def _is_whole(column: pd.Series) -> bool:
    values = column.dropna().astype(float)
    return bool((values == values.round()).all())


def descend(ladders: Mapping[str, NormLadder], work: Callable[[], T]) -> T:
    """Do `work`, and do it again one rung lower each time a fit does not suit its norm."""
    while True:
        try:
            return work()
        except NormMismatchError as error:
            ladders[error.ladder].step_down(str(error))


@contextmanager
def on_ladder(name: str) -> Iterator[None]:
    """Say which of `descend`'s ladders a mismatch in here is about."""
    try:
        yield
    except NormMismatchError as error:
        error.ladder = name
        raise
