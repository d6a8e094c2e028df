"""The statements of the theory, each as one record of its formula, assumptions and wording.

Checks, figures and pages loop over `STATEMENTS`. `versions.py` puts a learner's α into them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from stabexp.errors import Unsupported
from stabexp.theory import bounds
from stabexp.theory.bounds import Geometry, TrialValues
from stabexp.theory.claims import Context
from stabexp.theory.local import Minimum

RANDOMISED = Unsupported("the learner is randomised, and α does not bound the effect of its seed")


@dataclass(frozen=True, kw_only=True)
class Situation:
    """The facts that decide whether a statement applies to one learner at one sample size.

    A field that is None stands for an assumption that holds.
    """

    geometry: Geometry
    delta: float
    randomised: bool
    wrong_norm: Unsupported | None = None  # why α does not bound distances in the measured norm
    unknown_features: Unsupported | None = None  # why no B is known in the space where α holds
    unknown_loss: Unsupported | None = None  # why no L or M holds for the measured loss
    replaced: int = 1  # how many examples are drawn anew in a neighbouring sample
    not_a_redraw: Unsupported | None = None  # why a neighbour is not made by drawing examples anew
    seed_effect_bounded: bool = False  # whether α comes with a bound on the effect of the seed
    # For the local bounds, which are about the population's minimiser h*.
    no_minimiser: Unsupported | None = None  # why h* is not known
    uncertified: Unsupported | None = None  # why a fit may be far from its own sample's minimiser
    not_convex: Unsupported | None = None  # why the measured loss is not convex in the score


# Gives the reason that the assumption fails, or None if it holds.
Assumption = Callable[[Situation], Unsupported | None]

# Computes a bound from the constants, α and the space.
Formula = Callable[[Context, TrialValues, Geometry], TrialValues]

# The ways to reduce the bounds α_i of the positions to one α. Each is a field of `versions.Alpha`.
AlphaForm = Literal["replaced_sum", "largest", "rms", "rms_with_seed"]


@dataclass(frozen=True, kw_only=True)
class Statement:
    """The statement that `quantity` is at most `formula`, provided that the `assumptions` hold."""

    id: str
    title: str
    subject: str  # what is bounded, in words; {change} stands for the perturbation
    reading: str  # how to read the statement's figure
    quantity: str
    formula: Formula
    alpha_form: AlphaForm = "rms"  # the form of α that `formula` takes
    kinds: tuple[str, ...] = ("probability",)  # the senses in which it is checked; keys of KINDS
    delta_multiple: int = 1  # the bound may fail with this many times the probability δ
    assumptions: tuple[Assumption, ...] = ()  # a report names the first that fails
    versions: tuple[str, ...] = ("printed", "corrected", "user", "plug_in")  # of α, to check
    family: str | None = None  # the family of learners that it is about, or None for all
    plug_in_needs: tuple[str, ...] = ()  # constants without which the plug-in version is left out
    companion: str | None = None  # the id of a statement that is drawn in the same figure
    ball: "Statement | None" = None  # gives the radius of the ball whose complexity is bounded
    has_two_terms: bool = False  # a stability term and a sampling term, which reports show apart
    separable: bool = False  # the formula is α·f(n)·g(δ), so one value gives it at every δ

    def growth(self, old_delta: float, new_delta: float) -> float:
        """The factor by which a separable bound grows when δ changes."""

        def bound_at(delta: float) -> TrialValues:
            # n, α and the space cancel in the ratio, so any values will do.
            return self.formula(Context({"n": 1, "delta": delta}), 1, Geometry("rkhs"))

        return float(bound_at(new_delta) / bound_at(old_delta))


# The assumptions.


def _alpha_in_measured_norm(situation: Situation) -> Unsupported | None:
    return situation.wrong_norm


def _bounded_features(situation: Situation) -> Unsupported | None:
    return situation.unknown_features


def _known_loss(situation: Situation) -> Unsupported | None:
    return situation.unknown_loss


def _examples_redrawn(situation: Situation) -> Unsupported | None:
    return situation.not_a_redraw


def _smooth_space(situation: Situation) -> Unsupported | None:
    return situation.geometry.why_not_smooth()


def _hilbert_space(situation: Situation) -> Unsupported | None:
    if situation.geometry.q == 2:
        return None
    return Unsupported("it needs a Hilbert space; use norm=2")


def _deterministic_learner(situation: Situation) -> Unsupported | None:
    return RANDOMISED if situation.randomised else None


def _bounded_seed_effect(situation: Situation) -> Unsupported | None:
    if situation.seed_effect_bounded:
        return None
    return _deterministic_learner(situation)


def _known_minimiser(situation: Situation) -> Unsupported | None:
    return situation.no_minimiser


def _certified_fits(situation: Situation) -> Unsupported | None:
    return situation.uncertified


def _convex_loss(situation: Situation) -> Unsupported | None:
    return situation.not_convex


def _delta_below_half(situation: Situation) -> Unsupported | None:
    if situation.delta < 0.5:
        return None
    return Unsupported("it fails with probability 2δ, so it needs δ < 0.5")


# The formulas. Each takes from the context `c` the constants that its function in `bounds` needs.


def _alpha_itself(c: Context, alpha: TrialValues, space: Geometry) -> TrialValues:
    return alpha


def _beta(c: Context, alpha: TrialValues, space: Geometry) -> TrialValues:
    """The uniform stability β = LBα."""
    # Where α is 0 the loss cannot move, even if L is infinite, but 0·∞ would give NaN.
    lipschitz_in_h = np.where(np.equal(alpha, 0), 0.0, c.L * c.B)
    return lipschitz_in_h * alpha


def _lemma1(c: Context, alpha: TrialValues, space: Geometry) -> TrialValues:
    return bounds.lemma1(alpha, n=c.n, delta=c.delta, D=space.smoothness)


def _mcdiarmid(c: Context, alpha: TrialValues, space: Geometry) -> TrialValues:
    return bounds.mcdiarmid(alpha, n=c.n, delta=c.delta)


def _theorem1(c: Context, alpha: TrialValues, space: Geometry) -> TrialValues:
    B = space.dual_bound(c.B)
    return bounds.theorem1(
        alpha, n=c.n, delta=c.delta, B=B, D=space.smoothness, p=space.dual_exponent
    )


def _corollary1(c: Context, alpha: TrialValues, space: Geometry) -> TrialValues:
    return bounds.corollary1(_beta(c, alpha, space), n=c.n, delta=c.delta, M=c.M)


def _theorem2(c: Context, alpha: TrialValues, space: Geometry) -> TrialValues:
    return bounds.theorem2(_beta(c, alpha, space), n=c.n, delta=c.delta, M=c.M, a=c.a)


def _theorem2_sharp(c: Context, alpha: TrialValues, space: Geometry) -> TrialValues:
    return bounds.theorem2_sharp(_beta(c, alpha, space), n=c.n, delta=c.delta, M=c.M, a=c.a)


def _local_radius(c: Context, alpha: TrialValues, space: Geometry) -> TrialValues:
    minimum: Minimum = c.minimum
    return minimum.radius(c.n, c.delta)


def _local_gap(c: Context, alpha: TrialValues, space: Geometry) -> TrialValues:
    minimum: Minimum = c.minimum
    return minimum.gap(c.measured_loss, c.n, c.delta)


def _bousquet_elisseeff(c: Context, alpha: TrialValues, space: Geometry) -> TrialValues:
    return bounds.bousquet_elisseeff(_beta(c, alpha, space), n=c.n, delta=c.delta, M=c.M)


# The statements. One that is made by `replace` differs from its model only in the given fields.

_QUANTILE_READING = (
    "The measured quantile should lie below the bound with the same marker. It is ringed only "
    "where it lies above by more than chance explains."
)
_SIGNED_READING = f"{_QUANTILE_READING} The axis is linear around 0 and logarithmic further out."

_STATED_ALPHA = Statement(
    id="alpha",
    title="Stated α",
    subject="how far {change} moves the learner",
    reading="Each bound has the marker of the measurement that it limits. The largest distance "
    "seen can refute α but never confirm it.",
    quantity="distance",
    formula=_alpha_itself,
    alpha_form="replaced_sum",
    kinds=("sure", "mean"),
    assumptions=(_examples_redrawn, _alpha_in_measured_norm),
    versions=("printed", "corrected", "user"),
    family="user",
)
LEMMA_1 = Statement(
    id="lemma1",
    title="Lemma 1",
    subject="how far a fit lies from the mean fit",
    reading=_QUANTILE_READING,
    quantity="deviation",
    formula=_lemma1,
    alpha_form="rms_with_seed",
    assumptions=(_smooth_space, _alpha_in_measured_norm, _bounded_seed_effect),
    companion="mcdiarmid",
    separable=True,
)
_THEOREM_2 = Statement(
    id="thm2",
    title="Theorem 2",
    subject="the deformed gap",
    reading=f"{_SIGNED_READING} The deformed gap is usually negative.",
    quantity="deformed_gap",
    formula=_theorem2,
    delta_multiple=2,
    assumptions=(_bounded_features, _known_loss, _delta_below_half),
    plug_in_needs=("B", "L", "M"),
)

# In the order of the rows of `checks`.
_ALL = (
    replace(
        _STATED_ALPHA,
        id="prop3",
        title="Proposition 3",
        subject="how far {change} moves regularised ERM",
        versions=("printed", "corrected", "sharp"),
        family="rerm",
    ),
    replace(
        _STATED_ALPHA,
        id="prop4",
        title="Proposition 4",
        subject="how far {change} moves SGD",
        reading=f"{_STATED_ALPHA.reading} The corrected sure bound depends on the index stream; "
        "its line is the largest over the draws.",
        family="sgd",
    ),
    _STATED_ALPHA,
    replace(
        _STATED_ALPHA,
        id="uniform",
        title="Uniform stability",
        subject="how far {change} moves the loss",
        reading="The largest change of loss at a test point, against β = LBα. Each bound has "
        "the marker of the measurement that it limits.",
        quantity="loss_change",
        formula=_beta,
        assumptions=(_examples_redrawn, _bounded_features, _known_loss),
        family=None,
    ),
    LEMMA_1,
    replace(
        LEMMA_1,
        id="mcdiarmid",
        title="McDiarmid",
        formula=_mcdiarmid,
        alpha_form="rms",
        assumptions=(_alpha_in_measured_norm, _hilbert_space, _deterministic_learner),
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
        assumptions=(_smooth_space, _alpha_in_measured_norm),
        plug_in_needs=("B",),
        ball=LEMMA_1,
    ),
    replace(
        _THEOREM_2,
        id="cor1",
        title="Corollary 1",
        subject="the generalisation gap",
        reading=_SIGNED_READING,
        quantity="gap",
        formula=_corollary1,
        companion="bousquet_elisseeff",
        has_two_terms=True,
    ),
    replace(_THEOREM_2, has_two_terms=True, companion="thm2_sharp"),
    replace(
        _THEOREM_2,
        id="thm2_sharp",
        title="Sharp Theorem 2",
        formula=_theorem2_sharp,
        versions=("corrected", "user"),
        companion="thm2",
    ),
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
        reading=_SIGNED_READING,
        quantity="gap",
        formula=_bousquet_elisseeff,
        alpha_form="largest",
        assumptions=(_bounded_features, _known_loss),
        versions=("corrected", "user"),
        companion="cor1",
    ),
    Statement(
        id="local_radius",
        title="Local radius",
        subject="how far a fit lies from the population’s minimiser",
        reading=f"{_QUANTILE_READING} The local bound uses this distribution. Lemma 1 holds for "
        "all of them, and is about the distance to the mean fit, which is drawn too.",
        quantity="estimation_error",
        formula=_local_radius,
        assumptions=(_known_minimiser, _alpha_in_measured_norm, _certified_fits),
        versions=("local",),
        companion="lemma1",
    ),
    Statement(
        id="local_gap",
        title="Local gap",
        subject="the generalisation gap",
        reading=f"{_SIGNED_READING} The local bound uses this distribution, and Corollary 1 holds "
        "for all of them.",
        quantity="gap",
        formula=_local_gap,
        delta_multiple=2,
        assumptions=(_known_minimiser, _convex_loss, _certified_fits, _delta_below_half),
        versions=("local",),
        companion="cor1",
    ),
)
STATEMENTS = {statement.id: statement for statement in _ALL}
