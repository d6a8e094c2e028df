"""One claim against the evidence at one n. The paper's claims and the user's all come here."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.analysis import significance
from stabexp.errors import InputError, one_line
from stabexp.theory.claims import Assertion, Context, MissingConstantError

VERDICTS = ("violated", "consistent", "vacuous", "not_applicable")
_ROUNDING = 1e-9  # some bounds are attained, and must not fail in the last digit
_PLUG_IN = "a guide, no guarantee: the largest measured distance stands in for α"


@dataclass(frozen=True)
class Evidence:
    """A quantity's values, (trials, pairs) or (trials, 1), NaN where a fit failed.

    A value counts against a bound only by what is left after its `errors`. No value can be
    below `floor`, and a bound above `trivial` says nothing.
    """

    values: Array
    errors: Array | float = 0.0
    floor: float = 0.0
    trivial: float = math.inf

    @property
    def sure(self) -> Array:
        return np.asarray(np.maximum(self.values - self.errors, self.floor))


def bounds_of(claim: Assertion, context: Context, shape: tuple[int, ...]) -> Array:
    """The bound for each value."""
    try:
        bound = np.asarray(claim.bound(context), dtype=float)
    except MissingConstantError:
        raise
    except Exception as error:
        raise InputError(
            f"The bound of claim {claim.name!r} failed at n={context.n} ({one_line(error)}). "
            "It must be a function of the context that gives a number, or one a trial."
        ) from error
    bound = bound[:, None] if bound.ndim == 1 else bound
    if bound.shape not in ((), (shape[0], 1), shape):
        raise InputError(
            f"The bound of claim {claim.name!r} has shape {bound.shape}. "
            f"It must be a number, or one for each of the {shape[0]} trials."
        )
    return np.broadcast_to(bound, shape)


def judge(claim: Assertion, evidence: Evidence, context: Context) -> dict[str, Any]:
    """A row of `checks`. A test's verdict is settled later, with the rest of its family."""
    row: dict[str, Any] = {
        "statement": claim.name,
        "version": claim.version,
        "kind": claim.kind,
        "quantity": claim.quantity,
        "verdict": "not_applicable",
        "reason": claim.unmet,
    }
    if claim.unmet:
        return row
    try:
        bound = bounds_of(claim, context, evidence.values.shape)
    except MissingConstantError as error:
        return row | {"reason": str(error)}
    seen = ~np.isnan(evidence.values)
    if not seen.any():
        return row | {"reason": f"{claim.quantity} could not be measured"}
    if np.isnan(bound[seen]).any():
        return row | {"reason": "the bound is not a number"}
    if claim.kind == "mean" and math.isinf(evidence.floor):
        return row | {"reason": "a test of a mean gap needs a bounded loss, such as 'zero_one'"}

    row |= {"verdict": "consistent", "bound_max": bound[seen].max(), "reason": ""}
    if bound[seen].min() > evidence.trivial or np.isposinf(bound[seen]).all():
        row |= {"verdict": "vacuous", "reason": f"above the trivial bound {evidence.trivial:.4g}"}
    limit = bound * (1 + _ROUNDING * np.sign(bound))
    if claim.kind == "sure":
        row |= _sure(evidence, bound, limit, seen)
    elif claim.kind == "mean":
        row |= _mean(evidence, bound, limit, seen)
    else:
        row |= _probability(evidence, bound, limit, claim.failure_probability or context.delta)
    if claim.version == "plug_in":
        row["reason"] = "; ".join(filter(None, [row["reason"], _PLUG_IN]))
    return row


def _sure(evidence: Evidence, bound: Array, limit: Array, seen: Array) -> dict[str, Any]:
    """Reports the value that comes closest to its own bound, or goes furthest past it."""
    values, bound, over = evidence.values[seen], bound[seen], (evidence.sure > limit)[seen]
    # Net of its error, or a rounding of 1e-17 against a bound of 1e-18 would look the closest.
    sure = evidence.sure[seen]
    with np.errstate(all="ignore"):
        closeness = np.where(bound > 0, sure / bound, sure - bound)
    worst = np.lexsort((values, closeness, over))[-1]
    row: dict[str, Any] = {"bound": bound[worst], "measured": values[worst]}
    if over.any():
        row |= {"verdict": "violated", "reason": f"exceeded in {over.sum()} of {len(over)} draws"}
    return row | {"exceeded": over.mean()}


def _mean(evidence: Evidence, bound: Array, limit: Array, seen: Array) -> dict[str, Any]:
    room, height = limit - evidence.floor, evidence.sure - evidence.floor
    row = {"bound": bound[seen].mean(), "measured": evidence.values[seen].mean()}
    if ((room <= 0) & (height > room))[seen].any():  # no mean can be that low
        return row | {"p_value": 0.0}
    ratios = np.divide(height, room, out=np.zeros(seen.shape), where=seen & (room > 0))
    counts = seen.sum(axis=1)
    per_trial = ratios.sum(axis=1)[counts > 0] / counts[counts > 0]
    return row | {"p_value": significance.mean_above_one(per_trial)}


def _probability(evidence: Evidence, bound: Array, limit: Array, allowed: float) -> dict[str, Any]:
    # Pairs that share a sample are dependent, so each trial gives one.
    seen = ~np.isnan(evidence.values)
    one = np.flatnonzero(seen.any(axis=1)), seen.argmax(axis=1)[seen.any(axis=1)]
    over = evidence.sure[one] > limit[one]
    return {
        "bound": bound[one].mean(),
        "measured": np.quantile(evidence.values[one], 1 - allowed),
        # The share as measured; only the test sets aside what the errors could explain.
        "exceeded": np.mean(evidence.values[one] > limit[one]),
        "allowed": allowed,
        "p_value": significance.too_frequent(int(over.sum()), len(over), allowed),
    }


def settle(rows: list[dict[str, Any]]) -> None:
    """Apply Holm's correction over the whole study, and fill in what follows from it."""
    adjusted = significance.holm(np.array([row.get("p_value", np.nan) for row in rows], float))
    for row, p in zip(rows, adjusted, strict=True):
        row["p_adjusted"] = p
        if row.get("bound"):
            row["ratio"] = row["measured"] / row["bound"]
        if p <= significance.FAMILY_LEVEL:
            reason = "the mean is above the bound"
            if row["kind"] == "probability":
                reason = (
                    f"exceeded in {row['exceeded']:.0%} of trials; {row['allowed']:.1%} allowed"
                )
            guide = f"; {_PLUG_IN}" if row["version"] == "plug_in" else ""
            row |= {"verdict": "violated", "reason": reason + guide}
