"""One claim against the evidence at one n. The paper's claims and the user's all come here."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from stabexp._types import Array
from stabexp.analysis import significance
from stabexp.errors import InputError, one_line
from stabexp.theory.claims import Assertion, Context, MissingConstantError

VERDICTS = ("violated", "consistent", "vacuous", "not_applicable")
_ROUNDING = 1e-9  # some bounds are attained, and must not fail in the last digit
SIGMAS = 4.0  # where no test weighs a Monte Carlo error, this many of them are taken off
_PLUG_IN = "a guide, no guarantee: the largest measured distance stands in for α"
_PARTIAL = "judged only on the pairs that gave a number"
Row = dict[str, Any]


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
    shared: float = 0.0  # the standard error of what all trials share, such as their test points
    freedom: float = math.inf  # the degrees of freedom of that error
    stride: float = 0.0  # how far below its usual values one rare example can put a trial
    # For a gap: what turns a bound on it into one on the risk, and the risk of h = 0.
    to_risk: float | None = None
    risk_at_zero: float = math.nan
    unmeasured: int = 0  # pairs whose fits worked, but for which the quantity gave no number
    infinite: int = 0  # those of them for which it gave +∞

    @property
    def sure(self) -> Array:
        return np.asarray(np.maximum(self.values - self.errors - SIGMAS * self.shared, self.floor))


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


def judge(claim: Assertion, evidence: Evidence, context: Context) -> Row:
    """A row of `checks`. A test's verdict is settled later, with the rest of its family."""
    row: Row = {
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

    row |= {"verdict": "consistent", "bound_max": bound[seen].max()}
    row |= _worth(evidence, bound[seen])
    limit = _with_rounding(bound)
    if claim.kind == "sure":
        row |= _sure(evidence, bound, limit, seen)
    elif claim.kind == "mean":
        row |= _mean(evidence, bound, limit, seen)
    else:
        row |= _probability(evidence, bound, limit, claim.failure_probability or context.delta)
    if evidence.infinite and claim.kind != "probability" and np.isfinite(bound).all():
        reason = f"{claim.quantity} is infinite for {evidence.infinite:,} of the pairs"
        return row | {"verdict": "violated", "reason": reason, "p_value": math.nan}
    if evidence.unmeasured:
        row |= {"partial": True, "reason": "; ".join(filter(None, [row["reason"], _PARTIAL]))}
    return row


def _with_rounding(bound: Any) -> Any:
    return bound * (1 + _ROUNDING * np.sign(bound))


def _worth(evidence: Evidence, bounds: Array) -> Row:
    """Whether the bound says anything. One on a gap is judged by the risk that it promises."""
    if evidence.to_risk is None:
        if bounds.min() > evidence.trivial or np.isposinf(bounds).all():
            return {
                "verdict": "vacuous",
                "reason": f"above the trivial bound {evidence.trivial:.4g}",
            }
        return {}
    risk, zero = bounds.mean() + evidence.to_risk, evidence.risk_at_zero
    row, reason = {"risk_bound": risk, "risk_at_zero": zero}, f"it bounds the risk by {risk:.4g}"
    if risk > evidence.trivial or np.isposinf(bounds).all():
        reason += f", above the largest loss {evidence.trivial:.4g}"
        return row | {"verdict": "vacuous", "reason": reason}
    if not math.isnan(zero):
        reason += f", which {'beats' if risk < zero else 'does not beat'} h = 0 ({zero:.4g})"
    return row | {"reason": reason}


def _sure(evidence: Evidence, bound: Array, limit: Array, seen: Array) -> Row:
    """Reports the value that comes closest to its own bound, or goes furthest past it."""
    values, bound, over = evidence.values[seen], bound[seen], (evidence.sure > limit)[seen]
    # Net of its error, or a rounding of 1e-17 against a bound of 1e-18 would look the closest.
    sure = evidence.sure[seen]
    with np.errstate(all="ignore"):
        closeness = np.where(bound > 0, sure / bound, sure - bound)
    worst = np.lexsort((values, closeness, over))[-1]
    row: Row = {"bound": bound[worst], "measured": values[worst]}
    if over.any():
        row |= {"verdict": "violated", "reason": f"exceeded in {over.sum()} of {len(over)} draws"}
    return row | {"exceeded": over.mean()}


def _mean(evidence: Evidence, bound: Array, limit: Array, seen: Array) -> Row:
    def by_trial(values: Array) -> Array:
        counts = seen.sum(axis=1)
        return np.asarray(np.where(seen, values, 0).sum(axis=1)[counts > 0] / counts[counts > 0])

    row = {"bound": by_trial(bound).mean(), "measured": by_trial(evidence.values).mean()}
    limits, floor = by_trial(limit), evidence.floor
    if np.isposinf(limits).any() or np.isneginf(limits).any():
        return row | {"p_value": float(np.isposinf(limits).any()), "test": "exact"}
    # The exact test measures from the floor and up to one limit, and takes every error in full.
    is_plain = floor == 0 and not evidence.shared and limits.min() == limits.max()
    if len(limits) >= significance.FEWEST_TRIALS and not is_plain:
        values = by_trial(np.maximum(evidence.values - evidence.errors, floor))
        # A rare low value may not have been drawn, so one is put in.
        unseen = min(values.min() - evidence.stride, 0) - limits.max()
        if not values.any():  # nothing shows how low a rare value may be
            return row
        p_at = partial(significance.mean_above, np.append(values - limits, unseen))
        p_value = significance.over_shared_error(p_at, evidence.shared, evidence.freedom)
        return row | {"p_value": p_value, "test": "approximate"}
    if math.isinf(floor):
        return row
    room, heights = limits.max() - floor, by_trial(evidence.sure) - floor
    if room <= 0:
        return row | {"p_value": float((heights <= room).all()), "test": "exact"}
    return row | {"p_value": significance.mean_above_one(heights / room), "test": "exact"}


def _probability(evidence: Evidence, bound: Array, limit: Array, allowed: float) -> Row:
    # Pairs that share a sample are dependent, so each trial gives one.
    seen = ~np.isnan(evidence.values)
    one = np.flatnonzero(seen.any(axis=1)), seen.argmax(axis=1)[seen.any(axis=1)]
    excess = np.maximum(evidence.values - evidence.errors, evidence.floor)[one] - limit[one]
    p_at = partial(significance.too_frequent, excess, allowed)
    return {
        "bound": bound[one].mean(),
        "measured": np.quantile(evidence.values[one], 1 - allowed),
        # The share as measured; only the test sets aside what the errors could explain.
        "exceeded": np.mean(evidence.values[one] > limit[one]),
        "allowed": allowed,
        "p_value": significance.over_shared_error(p_at, evidence.shared, evidence.freedom),
        "test": "approximate" if evidence.shared else "exact",
    }


def is_above(check: Any) -> Any:
    """Whether the measurement is above the bound: for a row of `checks`, or for each of them."""
    too_often = check.get("exceeded", math.nan) > check.get("allowed", math.nan)
    return too_often | (check.get("measured", math.nan) > _with_rounding(check.get("bound", 0.0)))


def doubt(kind: str, remedy: str, above: bool = True) -> str:
    """Why an inconclusive check is neither violated nor supported."""
    if not above:
        return "within the bound, but some pairs gave no number"
    if kind == "sure":
        return "above the bound, but within the error of the measurement"
    return f"above the bound, but chance could explain that: raise {remedy}"


def settle(rows: list[Row]) -> None:
    """Apply Holm's correction over the whole study, and fill in what follows from it."""
    adjusted = significance.holm(np.array([row.get("p_value", np.nan) for row in rows], float))
    for row, p in zip(rows, adjusted, strict=True):
        row["p_adjusted"], remedy = p, row.pop("remedy", "trials")
        if row.get("bound"):
            row["ratio"] = row["measured"] / row["bound"]
        reasons = [row["reason"]]
        if p <= significance.FAMILY_LEVEL:
            row["verdict"], reasons = "violated", [_violation(row)]
        is_open = row.pop("partial", False) or is_above(row)
        row["inconclusive"] = bool(row["verdict"] != "violated" and is_open)
        if row["inconclusive"]:
            reasons.insert(0, doubt(row["kind"], remedy, is_above(row)))
        if row["version"] == "plug_in" and row["verdict"] != "not_applicable":
            reasons.append(_PLUG_IN)
        row["reason"] = "; ".join(filter(None, reasons))


def _violation(row: Row) -> str:
    reason = "the mean is above the bound"
    if row["kind"] == "probability":
        reason = f"exceeded in {row['exceeded']:.0%} of trials; {row['allowed']:.1%} allowed"
    return reason if row["test"] == "exact" else f"{reason}, by an approximate test"
