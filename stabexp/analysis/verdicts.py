"""Judges one claim against the evidence at one n. The paper's claims and the user's all come here.

There are two steps. `judge` makes a row of the table `checks`, with a p-value if the claim needs a
test. `settle` then corrects all the study's p-values together, and gives those rows their verdicts.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.analysis import intervals, significance
from stabexp.analysis.tables import Row
from stabexp.errors import InputError, one_line
from stabexp.theory.claims import Assertion, Context, MissingConstantError

VERDICTS = ("violated", "consistent", "vacuous", "not_applicable")
SIGMAS = 4.0  # the standard errors that are taken off where no test weighs a Monte Carlo error

_ROUNDING = 1e-9  # relative; some bounds are attained, and must not fail in the last digit
_PLUG_IN_REASON = "a guide, no guarantee: the largest measured distance stands in for α"
_PARTIAL_REASON = "judged only on the pairs that gave a number"
_FAILURE_REASON = "some fits failed, so it is judged only on those that worked"


@dataclass(frozen=True)
class Evidence:
    """The measured values of a quantity, with their errors and their possible range."""

    # Of shape (trials, pairs) or (trials, 1), with NaN where a fit failed.
    values: Array
    # A value counts against a bound only by what is left after its error is taken off.
    errors: Array | float = 0.0
    # No value can be below the floor.
    floor: float = 0.0
    # A bound above this one says nothing.
    trivial_bound: float = math.inf
    # The standard error of what all trials share, such as their test points.
    shared_error: float = 0.0
    # The degrees of freedom of `shared_error`.
    shared_df: float = math.inf
    # How far below its usual values one rare example can put a trial.
    rare_drop: float = 0.0
    # For a gap: what to add to a bound on the gap to get one on the risk, and the risk of h = 0.
    risk_offset: float | None = None
    risk_at_zero: float = math.nan
    # The pairs whose fits worked but for which the quantity gave no number, and those among
    # them for which it gave +∞.
    missing_pairs: int = 0
    infinite_pairs: int = 0
    # The values that are lacking may be the worst ones, so the others cannot support a claim.
    has_failed_fits: bool = False

    @property
    def is_measured(self) -> Array:
        return np.asarray(~np.isnan(self.values))

    @property
    def net_values(self) -> Array:
        """The values less their individual errors, for a test that weighs the shared error."""
        return np.asarray(np.maximum(self.values - self.errors, self.floor))

    @property
    def lowest_values(self) -> Array:
        """The values less every error, the shared one included."""
        lowest = self.values - self.errors - SIGMAS * self.shared_error
        return np.asarray(np.maximum(lowest, self.floor))


def evaluate_bound(claim: Assertion, context: Context, shape: tuple[int, ...]) -> Array:
    """Call the claim's bound, and broadcast the result to `shape`, which is (trials, pairs)."""
    try:
        bound = np.asarray(claim.bound(context), dtype=float)
    except MissingConstantError:
        raise
    except Exception as error:
        raise InputError(
            f"The bound of claim {claim.name!r} failed at n={context.n} ({one_line(error)}). "
            "It must be a function of the context that gives a number, or one a trial."
        ) from error
    if bound.ndim == 1:
        bound = bound[:, None]
    trials = shape[0]
    if bound.shape not in ((), (trials, 1), shape):
        raise InputError(
            f"The bound of claim {claim.name!r} has shape {bound.shape}. "
            f"It must be a number, or one for each of the {trials} trials."
        )
    return np.broadcast_to(bound, shape)


def judge(claim: Assertion, evidence: Evidence, context: Context) -> Row:
    """Make a row of `checks`. A row with a p-value gets its final verdict from `settle`."""
    row: Row = {
        "statement": claim.name,
        "version": claim.version,
        "kind": claim.kind,
        "quantity": claim.quantity,
        "verdict": "not_applicable",
        "reason": claim.unmet.reason if claim.unmet else "",
    }
    if claim.unmet:
        return row
    try:
        bound = evaluate_bound(claim, context, evidence.values.shape)
    except MissingConstantError as error:
        return row | {"reason": str(error)}
    relevant_bounds = bound[evidence.is_measured]
    if relevant_bounds.size == 0:
        return row | {"reason": f"{claim.quantity} could not be measured"}
    if np.isnan(relevant_bounds).any():
        return row | {"reason": "the bound is not a number"}

    row |= {"verdict": "consistent", "bound_max": relevant_bounds.max()}
    row |= _judge_vacuity(evidence, relevant_bounds)
    if claim.kind == "sure":
        row |= _judge_sure(evidence, bound)
    elif claim.kind == "mean":
        row |= _judge_mean(evidence, bound)
    else:
        row |= _judge_probability(evidence, bound, allowed_failures(claim, context.delta))

    if evidence.infinite_pairs and claim.kind != "probability" and np.isfinite(bound).all():
        reason = f"{claim.quantity} is infinite for {evidence.infinite_pairs:,} of the pairs"
        return row | {"verdict": "violated", "reason": reason, "p_value": math.nan}
    if evidence.has_failed_fits:
        row["partial"] = _FAILURE_REASON
    elif evidence.missing_pairs:
        row["partial"] = _PARTIAL_REASON
    return row


def allowed_failures(claim: Assertion, delta: float) -> float:
    """The share of samples for which a "probability" claim may fail."""
    return claim.failure_probability if claim.failure_probability else delta


def _join(reasons: list[str]) -> str:
    return "; ".join(reason for reason in reasons if reason)


def _with_rounding(bound: Array | float) -> Array:
    """The bound, raised by the allowance for rounding."""
    raised: Array = bound * (1 + _ROUNDING * np.sign(bound))
    return raised


def _judge_vacuity(evidence: Evidence, bounds: Array) -> Row:
    """Whether the bound says anything. A bound on a gap is judged by the risk that it promises."""
    trivial = evidence.trivial_bound
    is_infinite = np.isposinf(bounds).all()
    if evidence.risk_offset is None:
        if bounds.min() > trivial or is_infinite:
            return {"verdict": "vacuous", "reason": f"above the trivial bound {trivial:.4g}"}
        return {}

    risk_bound = bounds.mean() + evidence.risk_offset
    row: Row = {"risk_bound": risk_bound, "risk_at_zero": evidence.risk_at_zero}
    reason = f"it bounds the risk by {risk_bound:.4g}"
    if risk_bound > trivial or is_infinite:
        row["verdict"] = "vacuous"
        reason += f", above the largest loss {trivial:.4g}"
    elif not math.isnan(evidence.risk_at_zero):
        verb = "beats" if risk_bound < evidence.risk_at_zero else "does not beat"
        reason += f", which {verb} h = 0 ({evidence.risk_at_zero:.4g})"
    return row | {"reason": reason}


def _judge_sure(evidence: Evidence, bound: Array) -> Row:
    """One value above its bound, beyond every error, refutes the claim.

    The row reports the value that comes closest to its own bound, or goes furthest past it.
    """
    values = evidence.values[evidence.is_measured]
    lowest = evidence.lowest_values[evidence.is_measured]
    bounds = bound[evidence.is_measured]
    exceeds = lowest > _with_rounding(bounds)
    # Closeness is net of the error. Otherwise a rounding error of 1e-17 against a bound of 1e-18
    # would look the closest.
    with np.errstate(all="ignore"):
        closeness = np.where(bounds > 0, lowest / bounds, lowest - bounds)
    worst = np.lexsort((values, closeness, exceeds))[-1]
    row: Row = {"bound": bounds[worst], "measured": values[worst], "exceeded": exceeds.mean()}
    if exceeds.any():
        row["verdict"] = "violated"
        row["reason"] = f"exceeded in {exceeds.sum()} of {len(exceeds)} draws"
    return row


def _trial_means(values: Array, evidence: Evidence) -> Array:
    """Each trial's mean over its measured pairs. A trial without any is left out."""
    is_measured = evidence.is_measured
    counts = is_measured.sum(axis=1)
    sums = np.where(is_measured, values, 0).sum(axis=1)
    return np.asarray(sums[counts > 0] / counts[counts > 0])


def _judge_mean(evidence: Evidence, bound: Array) -> Row:
    """Choose between the exact and the approximate test of a bound on the mean."""
    row: Row = {
        "bound": _trial_means(bound, evidence).mean(),
        "measured": _trial_means(evidence.values, evidence).mean(),
    }
    limits = _trial_means(_with_rounding(bound), evidence)
    if np.isposinf(limits).any():
        return row | {"p_value": 1.0, "test": "exact"}
    if np.isneginf(limits).any():
        return row | {"p_value": 0.0, "test": "exact"}
    # The exact test measures from the floor up to one limit, and takes every error off in full.
    # That costs it little power only in this case.
    suits_exact_test = (
        evidence.floor == 0 and evidence.shared_error == 0 and limits.min() == limits.max()
    )
    if suits_exact_test or len(limits) < significance.FEWEST_TRIALS:
        return row | _exact_mean_test(evidence, limits)
    return row | _approximate_mean_test(evidence, limits)


def _exact_mean_test(evidence: Evidence, limits: Array) -> Row:
    """The betting test. The row is empty if the quantity has no floor to measure from."""
    if math.isinf(evidence.floor):
        return {}
    limit_above_floor = limits.max() - evidence.floor
    values_above_floor = _trial_means(evidence.lowest_values, evidence) - evidence.floor
    if limit_above_floor <= 0:
        holds = (values_above_floor <= limit_above_floor).all()
        p_value = 1.0 if holds else 0.0
    else:
        p_value = significance.betting_test(values_above_floor / limit_above_floor)
    return {"p_value": p_value, "test": "exact"}


def _approximate_mean_test(evidence: Evidence, limits: Array) -> Row:
    """Student's test on value − limit. The row is empty if every value is 0."""
    values = _trial_means(evidence.net_values, evidence)
    if not values.any():  # nothing shows how low a rare value may be
        return {}
    # A rare low value may not have been drawn, so one made-up trial stands for it.
    made_up_value = min(values.min() - evidence.rare_drop, 0)
    excess = np.append(values - limits, made_up_value - limits.max())
    test = partial(significance.skew_corrected_t_test, excess)
    p_value = significance.average_over_shared_error(
        test, evidence.shared_error, evidence.shared_df
    )
    return {"p_value": p_value, "test": "approximate"}


def _judge_probability(evidence: Evidence, bound: Array, allowed: float) -> Row:
    """The binomial test on how many trials exceed the bound."""
    independent = intervals.first_pair_of_each_trial(evidence.values)
    values = evidence.values[independent]
    limits = _with_rounding(bound[independent])
    test = partial(significance.binomial_test, evidence.net_values[independent] - limits, allowed)
    p_value = significance.average_over_shared_error(
        test, evidence.shared_error, evidence.shared_df
    )
    return {
        "bound": bound[independent].mean(),
        "measured": np.quantile(values, 1 - allowed),
        # This is the share as measured. Only the test sets aside what the errors could explain.
        "exceeded": np.mean(values > limits),
        "allowed": allowed,
        "p_value": p_value,
        "test": "approximate" if evidence.shared_error else "exact",
    }


def is_above(check: Mapping[str, Any] | pd.DataFrame) -> Any:
    """Whether the measurement is above the bound.

    The answer is one boolean for a row of `checks`, and a boolean Series for the whole table.
    """
    too_often = check.get("exceeded", math.nan) > check.get("allowed", math.nan)
    too_large = check.get("measured", math.nan) > _with_rounding(check.get("bound", 0.0))
    return too_often | too_large


def inconclusive_reason(kind: str, remedy: str, above: bool = True) -> str:
    """Say why an inconclusive check is neither violated nor supported."""
    if not above:
        return "within the bound, but some pairs gave no number"
    if kind == "sure":
        return "above the bound, but within the error of the measurement"
    return f"above the bound, but the draws are too few to refute it: raise {remedy}"


def settle(rows: list[Row]) -> None:
    """Apply Holm's correction over the whole study, and complete each row in place."""
    p_values = np.array([row.get("p_value", np.nan) for row in rows], float)
    for row, p_adjusted in zip(rows, significance.holm(p_values), strict=True):
        _settle_row(row, p_adjusted)


def _settle_row(row: Row, p_adjusted: float) -> None:
    # These two keys only carry information to this step. They are no columns of `checks`.
    remedy = row.pop("remedy", "trials")
    why_partial = row.pop("partial", "")

    row["p_adjusted"] = p_adjusted
    if row.get("bound"):
        row["ratio"] = row["measured"] / row["bound"]
    reasons = [row["reason"]]
    if p_adjusted <= significance.FAMILY_LEVEL:
        row["verdict"] = "violated"
        reasons = [_violation_reason(row)]
    reasons.append(why_partial)
    row["inconclusive"] = bool(row["verdict"] != "violated" and (why_partial or is_above(row)))
    if row["inconclusive"]:
        reasons.insert(0, inconclusive_reason(row["kind"], remedy, is_above(row)))
    if row["version"] == "plug_in" and row["verdict"] != "not_applicable":
        reasons.append(_PLUG_IN_REASON)
    row["reason"] = _join(reasons)


def _violation_reason(row: Row) -> str:
    if row["kind"] == "probability":
        reason = f"exceeded in {row['exceeded']:.0%} of trials; {row['allowed']:.1%} allowed"
    else:
        reason = "the mean is above the bound"
    if row["test"] != "exact":
        reason += ", by an approximate test"
    return reason
