"""The argument and the result of the `stability` method, by which a learner states its α."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from stabexp._types import Array
from stabexp.errors import InputError, Unsupported, check_number
from stabexp.theory.claims import THEORY_CONSTANTS
from stabexp.theory.losses import Loss, LossDefinition, get_loss
from stabexp.theory.user_loss import UserLoss


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The argument of a learner's `stability` method.

    The bounds hold for the whole distribution. One that the data does not declare is infinite.

    Parameters
    ----------
    n : int
        The size of the sample.
    d : int
        The number of features.
    feature_bound : float
        B, a bound on ‖x‖.
    target_bound : float
        Y, a bound on |y|.

    Examples
    --------
    >>> import stabexp
    >>> problem = stabexp.Problem(n=100, d=2, feature_bound=1, target_bound=1)
    >>> stabexp.RERMClassifier("hinge", lam=0.5).stability(problem).alpha
    0.02
    """

    n: int
    d: int
    feature_bound: float
    target_bound: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Stability:
    """The answer of a learner's `stability` method.

    Parameters
    ----------
    loss : str or Loss
        The loss whose generalisation gap is measured.
    alpha : float, array or None
        A sure bound on ‖h_S − h_{S^i}‖, or one for each position i. A randomised learner states it
        for its present `random_state`. It is None if there is no bound.
    radius : float, optional
        A bound on ‖h_S‖, from which L and M follow.
    reason : str, optional
        Why `alpha` is None.
    exponent : float, default 2
        `alpha` and `radius` hold in ℓq for every q of at least this.
    mean_alpha : float, optional
        A bound on the mean distance over the learner's randomness.
    spread : float, optional
        For a randomised learner, the sum A of squared bounded differences over the examples and
        the random choices together. Lemma 1 needs it.
    constants : dict of str to float, optional
        Further values to record in `parameters.csv` and to offer to claims. One named B, Y, L, M
        or R is used only where stabexp has no value of its own. A name that stabexp has is
        recorded as `learner_B` and so on, with a caution if the values differ.
    feature_bound : float, optional
        For a learner that is linear in a space of its own, such as a kernel's, the largest norm of
        the features there. `alpha` and `radius` are then in that space.

    Examples
    --------
    >>> import stabexp
    >>> stabexp.Stability(loss="squared", alpha=2 / 100, radius=1).alpha
    0.02
    """

    loss: str | Loss | LossDefinition
    alpha: float | Array | None = None
    radius: float = math.inf
    reason: str = ""
    exponent: float = 2.0
    mean_alpha: float | None = None
    spread: float | None = None
    constants: Mapping[str, float | str] = field(default_factory=dict)
    feature_bound: float | None = None

    @property
    def _has_alpha_per_position(self) -> bool:
        """Whether `alpha` holds one bound for each position of the sample."""
        return np.asarray(self.alpha).ndim > 0

    def __post_init__(self) -> None:
        get_loss(self.loss)
        check_number("radius", self.radius, ends="[]")
        if self.feature_bound is not None:
            check_number("feature_bound", self.feature_bound, ends="[]")
        check_number("exponent", self.exponent, 1, 2, ends="[]")
        for name, value in self.constants.items():
            is_number = np.ndim(value) == 0 and np.asarray(value).dtype.kind in "biuf"
            may_be_text = name not in THEORY_CONSTANTS
            if not (
                is_number or isinstance(value, Real) or (may_be_text and isinstance(value, str))
            ):
                raise InputError(f"The constant {name!r} must be a number, but it is {value!r}.")
        if self.alpha is not None:
            is_valid = np.asarray(self.alpha, dtype=float) >= 0  # False for NaN too
            if not is_valid.all():
                raise InputError("alpha must be a number of at least 0, or one for each position.")


@dataclass(frozen=True, kw_only=True, eq=False)
class PaperStability(Stability):
    """The stability of a learner that the paper treats. `alpha` is the corrected version of α."""

    family: str  # "rerm" for Proposition 3, or "sgd" for Proposition 4
    printed: float | None = None  # α as the paper prints it
    printed_reason: str = ""  # why the paper gives no α for these settings, if it gives none
    sharp: float | None = None  # for regularised ERM, a valid α that is at most the corrected one


def missing_bounds(problem: Problem, loss: Loss) -> Unsupported | None:
    """The bound, B or Y, that the paper needs and the data does not declare, if there is one.

    A margin loss needs no Y, since y is ±1.
    """
    if math.isinf(problem.feature_bound):
        return Unsupported(
            "the data declares no feature_bound; add one, or use Table.standardized()"
        )
    if not loss.margin and math.isinf(problem.target_bound):
        return Unsupported(
            "the data declares no target_bound; add one, or use Table.standardized()"
        )
    return None


def loss_overflow(loss: Loss, U: float, Y: float) -> Unsupported | None:
    """Why a user's loss has no finite L and M for scores up to U, or None if it has."""
    if not isinstance(loss, UserLoss):
        return None
    if math.isfinite(loss.lipschitz(U, Y)) and math.isfinite(loss.largest(U, Y)):
        return None
    return Unsupported(
        f"the {loss.name} loss or its slope overflows at scores up to {U:.4g}: raise lam, scale "
        "the data, or write the loss in a form that does not overflow"
    )
