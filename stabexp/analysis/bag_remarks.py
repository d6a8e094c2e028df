"""The notes and cautions about distances that come from a pool of bags."""

import math

import numpy as np

from stabexp._types import Array
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.terms import list_briefly
from stabexp.engine.bag_estimates import FEWEST_BAGS
from stabexp.engine.given_sample import GivenRecords

STANDARD_ERRORS_TO_STAND_OUT = 4  # fewer would let some of a thousand rows stand out by chance


def round_up(count: float) -> int:
    """A number of bags with two significant digits."""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return int(math.ceil(count / step) * step)


def bags_to_shrink(bags: int, factor: float) -> int:
    """About how many bags make the standard errors so many times smaller; twice these or more."""
    return round_up(bags * max(factor**2, 2))


def ask_for(bags: int) -> str:
    return f"bags={bags} (--bags {bags})"


def describe_estimate(bags: int, held_fixed: list[str]) -> str:
    return (
        f"The distances are Monte Carlo estimates for the infinite ensemble, from one pool of "
        f"{bags:,} bags. Each has a standard error, and none is certified. Held fixed: "
        f"{'; '.join(held_fixed)}."
    )


def on_pool(records: GivenRecords, noun: str, names: Array, remarks: Remarks) -> None:
    """Say what the pool estimates, and what it cannot. `noun` is "row" or "group"."""
    if records.pool_failure:
        remarks.caution(
            f"A bag could not be fitted ({records.pool_failure}), so the ensemble is refitted, "
            "with no pool of bags."
        )
    pool = records.job.pool
    if pool is None or records.pooled is None:
        return
    remarks.note(
        f"{describe_estimate(pool.count, pool.bagged.held_fixed)} The standard errors are in "
        f"monte_carlo_error. For plain refits, pass {ask_for(0)}."
    )
    if pool.bagged.sensitive_steps:
        remarks.caution(
            f"The pool of bags holds {list_briefly(pool.bagged.sensitive_steps)} fixed, so it "
            f"misses whatever a {noun} does to the model by changing that. To refit every step, "
            f"pass {ask_for(0)}."
        )
    lacking = records.pooled.lacking
    is_unknown = np.isnan(records.pooled.distance)
    for verb, counts in {"lack": lacking, "contain": pool.count - lacking}.items():
        too_few = is_unknown & (counts < FEWEST_BAGS)
        if too_few.any():
            subject = noun if too_few.sum() == 1 else f"{noun}s"
            listed = list_briefly([str(name) for name in names[too_few]])
            remarks.caution(
                f"Fewer than {FEWEST_BAGS} of the {pool.count:,} bags {verb} {subject} {listed}, "
                f"so the distance is unknown there, and may be large. "
                f"{_remedy_for_too_few(pool.count, int(counts[too_few].min()))}"
            )


def _remedy_for_too_few(bags: int, fewest: int) -> str:
    needed = round_up(bags * 2 * FEWEST_BAGS / max(fewest, 1))
    amount = "about" if fewest else "more than"
    return f"It takes {amount} {ask_for(needed)}; or refit, with {ask_for(0)}."


def on_own_size(records: GivenRecords, unit: float, remarks: Remarks) -> None:
    """Say how far the ensemble that the user really fits is from standing still."""
    if records.job.pool and records.pooled and records.pooled.reseeded:
        members = records.job.pool.bagged.ensemble.n_estimators
        remarks.note(
            f"With n_estimators={members}, a new seed alone moves the learner by about "
            f"{unit * records.pooled.reseeded:.3g}. The distances leave that out."
        )


def suggest_pool(how: str, remarks: Remarks) -> None:
    """Point a user who refits an ensemble to the pool. `how` is the argument that asks for it."""
    remarks.note(
        "Refits of an ensemble include its own randomness. To estimate how far each removal moves "
        f"the infinite ensemble instead, all from one pool of bags, pass {how}."
    )
