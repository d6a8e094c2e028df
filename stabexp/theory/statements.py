"""Each statement of the theory as one record. Checks, figures and pages loop over these."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stabexp.theory import bounds
from stabexp.theory.bounds import Geometry
from stabexp.theory.claims import Context

RANDOMISED = "the learner is randomised, and α does not bound the effect of its seed"


@dataclass(frozen=True, kw_only=True)
class Situation:
    """What decides whether a statement applies to one learner at one size."""

    geometry: Geometry
    delta: float
    randomised: bool
    wrong_norm: str = ""  # why α does not bound distances in the measured norm
    unknown_features: str = ""  # why nothing bounds the features that α's space pairs with
    replaced: int = 1  # how many examples a neighbour has anew
    not_a_redraw: str = ""  # why it is no such sample, if it is not
    has_spread: bool = False  # whether α comes with a bound on the seed's effect


Assumption = Callable[[Situation], str]  # why it fails, or an empty string
Formula = Callable[[Context, Any, Geometry], Any]  # of the constants, α and the space


@dataclass(frozen=True, kw_only=True)
class Statement:
    """`quantity` is at most `formula`, in which α takes the `form` of that name in `Alpha`."""

    id: str
    title: str
    subject: str  # {change} stands for the perturbation
    reading: str  # how to read its figure
    quantity: str
    formula: Formula
    form: str = "rms"
    kinds: tuple[str, ...] = ("probability",)
    deltas: int = 1  # it fails with this many times δ
    assumptions: tuple[Assumption, ...] = ()
    versions: tuple[str, ...] = ("printed", "corrected", "user", "plug_in")
    family: str | None = None  # of the learners that it is about; None for all
    plug_in_needs: tuple[str, ...] = ()  # constants without which it is not even a guide
    companion: str | None = None  # drawn beside it
    ball: "Statement | None" = None  # gives the radius of the ball whose complexity it bounds
    has_two_terms: bool = False  # one from α and one from sampling, worth showing apart
    separable: bool = False  # the formula is α·f(n)·g(δ), so one value gives it at every δ

    def growth(self, old: float, new: float) -> float:
        """By what factor a separable bound grows when δ goes from `old` to `new`."""
        at = [self.formula(Context({"n": 1, "delta": d}), 1, Geometry("rkhs")) for d in (old, new)]
        return float(at[1] / at[0])


def _same_norm(s: Situation) -> str:
    return s.wrong_norm


def _features(s: Situation) -> str:
    return s.unknown_features


def _redrawn(s: Situation) -> str:
    return s.not_a_redraw


def _smooth(s: Situation) -> str:
    return s.geometry.not_smooth


def _hilbert(s: Situation) -> str:
    return "" if s.geometry.q == 2 else "it needs a Hilbert space; use norm=2"


def _deterministic(s: Situation) -> str:
    return RANDOMISED if s.randomised else ""


def _seed_covered(s: Situation) -> str:
    return "" if s.has_spread else _deterministic(s)


def _small_delta(s: Situation) -> str:
    return "" if s.delta < 0.5 else "it fails with probability 2δ, so it needs δ < 0.5"


def _beta(c: Context, alpha: Any) -> Any:
    # 0·∞ is no number: where α is 0 the loss cannot move, whatever L is.
    return np.where(np.equal(alpha, 0), 0.0, c.L * c.B) * alpha


def _theorem1(c: Context, alpha: Any, space: Geometry) -> Any:
    B, D, p = space.dual_bound(c.B), space.smoothness, space.dual_exponent
    return bounds.theorem1(alpha, n=c.n, delta=c.delta, B=B, D=D, p=p)


_QUANTILE = (
    "The measured quantile should lie below the bound with the same marker. It is ringed only "
    "where it lies above by more than chance explains."
)
_SIGNED = f"{_QUANTILE} The axis is linear around 0 and logarithmic further out."
_GUARANTEES = ("printed", "corrected", "user")

_ALPHA = Statement(
    id="alpha",
    title="Stated α",
    subject="how far {change} moves the learner",
    reading="Each bound has the marker of the measurement that it limits. The largest distance "
    "seen can refute α but never confirm it.",
    quantity="distance",
    formula=lambda c, alpha, _: alpha,
    form="own",
    kinds=("sure", "mean"),
    assumptions=(_redrawn, _same_norm),
    versions=_GUARANTEES,
    family="user",
)
LEMMA_1 = Statement(
    id="lemma1",
    title="Lemma 1",
    subject="how far a fit lies from the mean fit",
    reading=_QUANTILE,
    quantity="deviation",
    formula=lambda c, alpha, space: bounds.lemma1(alpha, n=c.n, delta=c.delta, D=space.smoothness),
    form="overall",
    assumptions=(_smooth, _same_norm, _seed_covered),
    companion="mcdiarmid",
    separable=True,
)
_THEOREM_2 = Statement(
    id="thm2",
    title="Theorem 2",
    subject="the deformed gap",
    reading=f"{_SIGNED} The deformed gap is usually negative.",
    quantity="deformed_gap",
    formula=lambda c, alpha, _: bounds.theorem2(
        _beta(c, alpha), n=c.n, delta=c.delta, M=c.M, a=c.a
    ),
    deltas=2,
    assumptions=(_features, _small_delta),
    plug_in_needs=("B", "L", "M"),
)
_ALL = (
    replace(
        _ALPHA,
        id="prop3",
        title="Proposition 3",
        subject="how far {change} moves regularised ERM",
        versions=("printed", "corrected", "sharp"),
        family="rerm",
    ),
    replace(
        _ALPHA,
        id="prop4",
        title="Proposition 4",
        subject="how far {change} moves SGD",
        reading=f"{_ALPHA.reading} The corrected sure bound depends on the index stream; its "
        "line is the largest over the draws.",
        family="sgd",
    ),
    _ALPHA,
    replace(
        _ALPHA,
        id="uniform",
        title="Uniform stability",
        subject="how far {change} moves the loss",
        reading="The largest change of loss at a test point, against β = LBα. Each bound has "
        "the marker of the measurement that it limits.",
        quantity="loss_change",
        formula=lambda c, alpha, _: _beta(c, alpha),
        assumptions=(_redrawn, _features),
        family=None,
    ),
    LEMMA_1,
    replace(
        LEMMA_1,
        id="mcdiarmid",
        title="McDiarmid",
        formula=lambda c, alpha, _: bounds.mcdiarmid(alpha, n=c.n, delta=c.delta),
        form="rms",
        assumptions=(_same_norm, _hilbert, _deterministic),
        versions=("corrected", "user", "plug_in"),
        companion="lemma1",
    ),
    Statement(
        id="thm1",
        title="Theorem 1",
        subject="the Rademacher complexity of the ball",
        reading="The theorem bounds the ball of its own radius (plus signs), which is set by α "
        "and not by the fits. Only the ball of the measured radius describes the learner.",
        quantity="rademacher",
        formula=_theorem1,
        kinds=("mean",),
        assumptions=(_smooth, _same_norm),
        plug_in_needs=("B",),
        ball=LEMMA_1,
    ),
    replace(
        _THEOREM_2,
        id="cor1",
        title="Corollary 1",
        subject="the generalisation gap",
        reading=_SIGNED,
        quantity="gap",
        formula=lambda c, alpha, _: bounds.corollary1(_beta(c, alpha), n=c.n, delta=c.delta, M=c.M),
        companion="bousquet_elisseeff",
        has_two_terms=True,
    ),
    replace(_THEOREM_2, has_two_terms=True),
    replace(
        _THEOREM_2,
        id="thm3",
        title="Theorem 3",
        subject="the deformed gap of regularised ERM",
        family="rerm",
    ),
    replace(
        _THEOREM_2, id="thm4", title="Theorem 4", subject="the deformed gap of SGD", family="sgd"
    ),
    Statement(
        id="bousquet_elisseeff",
        title="Bousquet–Elisseeff",
        subject="the generalisation gap",
        reading=_SIGNED,
        quantity="gap",
        formula=lambda c, alpha, _: bounds.bousquet_elisseeff(
            _beta(c, alpha), n=c.n, delta=c.delta, M=c.M
        ),
        form="largest",
        assumptions=(_features,),
        versions=("corrected", "user"),
        companion="cor1",
    ),
)
STATEMENTS = {statement.id: statement for statement in _ALL}
