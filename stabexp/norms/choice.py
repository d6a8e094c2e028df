"""Which norm to measure a learner in, and what to fall back on if a fit does not suit it."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pandas as pd

from stabexp._types import Features
from stabexp.adapters.fits import OUTPUTS, Fits, LinearFits
from stabexp.adapters.glms import has_log_link
from stabexp.adapters.kernel_machines import MACHINES, Kernel, kernel_of
from stabexp.data import rows
from stabexp.errors import InputError, check_choice, check_number
from stabexp.norms.affine import CoefficientSpace
from stabexp.norms.function import FunctionSpace, Layout
from stabexp.norms.networks import parameters
from stabexp.norms.rkhs import KernelSpace
from stabexp.norms.space import NormMismatchError, PredictionSpace, Space

T = TypeVar("T")


NormChoice = str | float | Callable[[Any], Any]


@dataclass(frozen=True)
class Norm:
    """A recipe for a space, small enough to send to a worker."""

    kind: str
    q: float = 2.0
    outputs: str = "scores"
    kernel: Kernel | None = None
    function: Callable[[Any], Any] | None = None
    layout: Layout | None = None
    points: Features = None  # the user's own, at which predictions are compared
    on_link: bool = False  # the coefficients are those of a logarithm
    fails_unaligned: bool = False  # a fit that lacks a class fails, and the norm stays

    def space(self, X: Features) -> Space:
        """X stands for the population."""
        if self.kind == "coefficients":
            return CoefficientSpace(X, self.q, self.on_link)
        if self.function:
            return FunctionSpace(self.function, self.layout)
        if self.kernel:
            return KernelSpace(self.kernel)
        return PredictionSpace(
            X if self.points is None else self.points, self.outputs, self.fails_unaligned
        )

    def with_kernel_of(self, estimator: Any, d: int) -> "Norm":
        """A function of n may give another kernel at each size."""
        if self.kind != "rkhs":
            return self
        if isinstance(kernel := kernel_of(estimator, d), str):
            raise NormMismatchError(kernel)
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


def check_norm(norm: Any) -> NormChoice:
    """A name, a number q of at least 1, or a function."""
    if isinstance(norm, str):
        return check_choice(
            "norm (a number q gives ℓq)", norm, ("auto", "rkhs", "predictions", "parameters")
        )
    if callable(norm):
        return norm  # type: ignore[no-any-return]
    return check_number("norm", norm, 1, math.inf, ends="[]")


def function_of(norm: NormChoice) -> Callable[[Any], Any] | None:
    """What reads the vectors from a model, in a norm that has such a function."""
    return norm if callable(norm) else parameters if norm == "parameters" else None


def norm_at(norm: Any, points: Any) -> NormChoice:
    """The checked norm, which `points` decide where it is left open."""
    if points is None:
        return check_norm(norm)
    if check_norm(norm) not in ("auto", "predictions"):
        raise InputError(
            f"points say where predictions are compared, but norm={norm_setting(norm)} compares "
            "none. Use norm='predictions', or leave points out."
        )
    return "predictions"


def norm_setting(norm: NormChoice) -> str:
    """As a result records it."""
    return (
        f"the function {getattr(norm, '__name__', type(norm).__name__)}"
        if callable(norm)
        else str(norm)
    )


@dataclass
class NormLadder:
    """The norms that may suit one learner, best first, and why those above them did not."""

    asked: NormChoice
    rungs: list[Norm]
    reasons: list[str]
    has_left_outputs: bool = False

    @property
    def norm(self) -> Norm:
        if not self.rungs:
            raise InputError(
                f"norm={self.asked!r} does not suit this learner: {'; '.join(self.reasons)}. "
                "Use norm='auto' or norm='predictions'."
            )
        return self.rungs[0]

    def step_down(self, reason: str) -> None:
        self.has_left_outputs |= self.rungs.pop(0).kind == "predictions"
        if reason not in self.reasons:
            self.reasons.append(reason)

    @property
    def is_coarse(self) -> bool:
        """Whether it came down to labels from outputs that show small moves too."""
        return self.norm.outputs == "labels" and self.has_left_outputs

    def note(self, is_classifier: bool) -> str:
        because = f", since {'; '.join(self.reasons)}" if self.reasons else ""
        return f"Distances are {self.norm.describe(is_classifier)}{because}."


def ladder_for(
    norm: NormChoice, fit: Fits, estimator: Any, X: Features, points: Features = None
) -> NormLadder:
    """The ladder from the first norm that suits this fit. X stands for the population."""
    rungs, reasons = [], []
    # On text columns the size of a coefficient vector depends on the choice of coding.
    coded = isinstance(X, pd.DataFrame) and not rows.is_numeric(X)
    if function := function_of(norm):
        rungs.append(Norm("function" if callable(norm) else "parameters", function=function))
    elif not isinstance(norm, str) or (norm == "auto" and not coded):
        # Under "auto", the first release compared the predictions of such a solver.
        on_link = has_log_link(estimator) and (norm != "auto" or isinstance(fit, LinearFits))
        rungs.append(
            Norm("coefficients", norm if isinstance(norm, float) else 2.0, on_link=on_link)
        )
    elif norm == "auto":
        reasons.append("the input has text columns")
    if norm == "rkhs" or (norm == "auto" and type(estimator) in MACHINES):
        kernel = kernel_of(estimator, X.shape[-1])
        if isinstance(kernel, str):
            reasons.append(kernel)
        else:
            rungs.append(Norm("rkhs", kernel=kernel))
    if norm in ("auto", "predictions"):
        rungs += [
            Norm("predictions", outputs=kind, points=points) for kind in OUTPUTS if fit.offers(kind)
        ]
    ladder = NormLadder(norm, rungs, reasons)
    descend({"": ladder}, lambda: ladder.norm.space(X).embed(fit))
    return ladder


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
