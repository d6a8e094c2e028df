"""Why a bound lies above the measurement, step by step."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stabexp.analysis.draws import Draws
from stabexp.analysis.verdicts import Row
from stabexp.data.perturbations import Replace
from stabexp.theory.claims import Context
from stabexp.theory.stability import PaperStability
from stabexp.theory.statements import LEMMA_1, STATEMENTS

# step: (what it compares, who could remove it)
STEPS = {
    "proof": ("the corrected α over the sharp α", "a better proof"),
    "distribution": ("that α over the largest distance seen", "a bound that knows the data"),
    "typical pair": ("the largest distance over the root mean square", "a bound by the variance"),
    "martingale": ("√n·distance over deviation, in root mean square", "McDiarmid’s form"),
    "tail": ("the bound’s tail factor over the measured one", "a bound that knows the dimension"),
}


def _guarantees(checks: Sequence[Row], statement: str) -> list[Row]:
    own = (row for row in checks if row["statement"] == statement and "bound" in row)
    return [row for row in own if row["version"] in ("corrected", "user")]


def factors(draws: Draws, checks: Sequence[Row]) -> list[dict[str, Any]]:
    """Their product is Lemma 1's bound over its measurement. It needs one α and one replacement."""
    cell, stated, rows = draws.cell, draws.cell.stated, _guarantees(checks, LEMMA_1.id)
    if not (rows and stated) or stated._by_position or cell.perturbation != Replace():
        return []
    if np.isnan(draws.distance).all() or stated.spread is not None:
        return []
    alpha = float(np.asarray(stated.alpha))
    sharp = stated.sharp if isinstance(stated, PaperStability) and stated.sharp else alpha
    largest, distance = np.nanmax(draws.distance), math.sqrt(np.nanmean(draws.distance**2))
    deviation, bound = math.sqrt(np.mean(draws.deviations[:, 0] ** 2)), rows[0]["bound"]
    if not all(0 < each < math.inf for each in (alpha, largest, deviation, rows[0]["measured"])):
        return []
    tail = bound / (alpha * math.sqrt(cell.n))
    ratios = (
        alpha / sharp,
        sharp / largest,
        largest / distance,
        math.sqrt(cell.n) * distance / deviation,
        tail * deviation / rows[0]["measured"],
    )
    steps = zip(STEPS, ratios, strict=True)
    return [{"statement": LEMMA_1.id, "step": step, "factor": factor} for step, factor in steps]


def terms(
    draws: Draws, checks: Sequence[Row], context: Context, values: Any
) -> list[dict[str, Any]]:
    """The two terms of a bound on a gap, beside the mean and the spread of `values(quantity)`."""
    found = []
    for statement in (each for each in STATEMENTS.values() if each.has_two_terms):
        for row in _guarantees(checks, statement.id):
            sampling = float(statement.formula(context, 0.0, draws.cell.geometry))
            gaps = values(statement.quantity)
            # The paired gap has the gap's mean, with far less noise.
            is_paired = statement.quantity == "gap" and not draws.cell.perturbation._not_a_redraw
            found.append(
                {
                    "statement": statement.id,
                    "stability": row["bound"] - sampling,
                    "sampling": sampling,
                    "mean": np.nanmean(values("paired_gap") if is_paired else gaps),
                    "spread": gaps.std(ddof=1) if len(gaps) > 1 else math.nan,
                }
            )
    return found
