"""Every statement of the paper as a claim, once for each version of α."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stabexp.theory import bounds
from stabexp.theory.bounds import Geometry
from stabexp.theory.claims import Claim, Context, Statement
from stabexp.theory.stability import FAMILIES, Stability

Bound = Callable[[Context], Any]

_RANDOMISED = "the learner is randomised, and α does not bound the effect of its seed"
_HILBERT = "it needs a Hilbert space; use norm=2"


@dataclass(frozen=True, kw_only=True)
class _Alpha:
    """One version of α, in the forms that the statements take."""

    version: str
    own: Bound  # for the replaced position
    rms: Bound  # √(Σα_i²/n), given the learner's seed
    overall: Bound  # √(A/n), with the seed's effect included
    mean: float | None = None
    unmet: str = ""
    no_overall: str = ""


def _fixed(version: str, value: float | None, **more: Any) -> _Alpha:
    def constant(_: Context) -> float | None:
        return value

    return _Alpha(version=version, own=constant, rms=constant, overall=constant, **more)


def stated_statements(
    stated: Stability, geometry: Geometry, *, wrong_norm: str, randomised: bool, delta: float
) -> list[Statement]:
    """The statements for a learner that states its α, or states why it has none.

    `wrong_norm` says why that α does not bound distances in the measured norm, if it does not.
    """
    source, theorem = FAMILIES[stated._family]
    unmet = (stated.reason or "the learner states no α") if stated.alpha is None else ""
    versions = []
    if stated._family != "user":
        mean = (stated._printed or 0.0) if stated._family == "sgd" else None
        why_not = unmet or stated._printed_reason
        versions.append(_fixed("printed", stated._printed, mean=mean, unmet=why_not))
    spread = stated.spread if randomised else None
    versions.append(
        _Alpha(
            version="user" if stated._family == "user" else "corrected",
            own=lambda c: c.alpha_i,
            rms=lambda c: c.alpha_rms,
            overall=lambda c: c.alpha_rms if spread is None else math.sqrt(spread / c.n),
            mean=0.0 if unmet and stated._family == "sgd" else stated.mean_alpha,
            unmet=unmet,
            no_overall=_RANDOMISED if randomised and spread is None else "",
        )
    )
    found: list[Statement] = []
    for alpha in versions:
        found += _of_alpha(alpha, source, wrong_norm)
        found += _of_deviation(alpha, geometry, wrong_norm, randomised)
        found += _of_complexity(alpha, geometry, wrong_norm)
        found += _of_gaps(alpha, theorem, delta)
    return found


def plug_in_statements(
    largest_observed: float,
    geometry: Geometry,
    *,
    randomised: bool,
    delta: float,
    has_feature_bound: bool,
    has_lipschitz_loss: bool,
) -> list[Statement]:
    """The statements with the largest measured distance in place of α: a guide, no guarantee."""
    alpha = _fixed("plug_in", largest_observed, unmet=_RANDOMISED if randomised else "")
    found = list(_of_deviation(alpha, geometry, "", randomised))
    if has_feature_bound and geometry.kind != "predictions":
        found += _of_complexity(alpha, geometry, "")
        if has_lipschitz_loss and geometry.q == 2:
            found += _of_gaps(alpha, None, delta)
    return found


def _state(
    alpha: _Alpha, name: str, quantity: str, bound: Bound, kind: str, unmet: str = ""
) -> Statement:
    return Statement(Claim(name, quantity, bound, kind=kind), alpha.version, alpha.unmet or unmet)


def _beta(c: Context, alpha: Any) -> Any:
    # 0·∞ is no number: where α is 0 the loss cannot move, whatever L is.
    return np.where(np.equal(alpha, 0), 0.0, c.L * c.B) * alpha


def _of_alpha(alpha: _Alpha, name: str, wrong_norm: str) -> Iterator[Statement]:
    yield _state(alpha, name, "distance", alpha.own, "sure", wrong_norm)
    yield _state(alpha, "uniform", "loss_change", lambda c: _beta(c, alpha.own(c)), "sure")
    if alpha.mean is not None:
        yield _state(alpha, name, "distance", lambda c: alpha.mean, "mean", wrong_norm)
        yield _state(alpha, "uniform", "loss_change", lambda c: _beta(c, alpha.mean), "mean")


def _of_deviation(
    alpha: _Alpha, geometry: Geometry, wrong_norm: str, randomised: bool
) -> Iterator[Statement]:
    def lemma1(c: Context) -> Any:
        return bounds.lemma1(alpha.overall(c), n=c.n, delta=c.delta, D=geometry.smoothness)

    def mcdiarmid(c: Context) -> Any:
        return bounds.mcdiarmid(alpha.rms(c), n=c.n, delta=c.delta)

    unmet = geometry.not_smooth or wrong_norm or alpha.no_overall
    yield _state(alpha, "lemma1", "deviation", lemma1, "probability", unmet)
    if alpha.version != "printed":
        unmet = wrong_norm or (_HILBERT if geometry.q != 2 else _RANDOMISED if randomised else "")
        yield _state(alpha, "mcdiarmid", "deviation", mcdiarmid, "probability", unmet)


def _of_complexity(alpha: _Alpha, geometry: Geometry, wrong_norm: str) -> Iterator[Statement]:
    def radius(c: Context) -> Any:
        return bounds.lemma1(alpha.rms(c), n=c.n, delta=c.delta, D=geometry.smoothness)

    def theorem1(c: Context) -> Any:
        B, D, p = geometry.dual_bound(c.B), geometry.smoothness, geometry.dual_exponent
        return bounds.theorem1(alpha.rms(c), n=c.n, delta=c.delta, B=B, D=D, p=p)

    unmet = alpha.unmet or geometry.not_smooth or wrong_norm
    yield Statement(
        Claim("thm1", "rademacher", theorem1, kind="mean"), alpha.version, unmet, radius
    )


def _of_gaps(alpha: _Alpha, theorem: str | None, delta: float) -> Iterator[Statement]:
    def corollary1(c: Context) -> Any:
        return bounds.corollary1(_beta(c, alpha.rms(c)), n=c.n, delta=c.delta, M=c.M)

    def theorem2(c: Context) -> Any:
        return bounds.theorem2(_beta(c, alpha.rms(c)), n=c.n, delta=c.delta, M=c.M, a=c.a)

    def classical(c: Context) -> Any:
        return bounds.bousquet_elisseeff(_beta(c, c.alpha), n=c.n, delta=c.delta, M=c.M)

    twice = 2 * delta if delta < 0.5 else None
    unmet = alpha.unmet or ("" if twice else "it fails with probability 2δ, so it needs δ < 0.5")
    for name, quantity, bound in (
        ("cor1", "gap", corollary1),
        ("thm2", "deformed_gap", theorem2),
        (theorem, "deformed_gap", theorem2),
    ):
        if name:
            claim = Claim(name, quantity, bound, kind="probability", failure_probability=twice)
            yield Statement(claim, alpha.version, unmet)
    if alpha.version in ("corrected", "user"):
        yield _state(alpha, "bousquet_elisseeff", "gap", classical, "probability")
