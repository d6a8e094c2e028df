"""Explains, step by step, why a bound lies above the measurement."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from stabexp.analysis.draws import Draws
from stabexp.analysis.measurands import Measurand
from stabexp.analysis.tables import Row
from stabexp.data.perturbations import Replace
from stabexp.theory.claims import Context
from stabexp.theory.stability import PaperStability
from stabexp.theory.statements import LEMMA_1, STATEMENTS

# For each step: the ratio that it measures, and what could remove that ratio.
STEPS = {
    "proof": ("the corrected α over the sharp α", "a better proof"),
    "distribution": ("that α over the largest distance seen", "a bound that knows the data"),
    "typical pair": ("the largest distance over the root mean square", "a bound by the variance"),
    "martingale": ("√n·distance over deviation, in root mean square", "McDiarmid’s form"),
    "tail": ("the bound’s tail factor over the measured one", "a bound that knows the dimension"),
}


def _guaranteed_checks(checks: Sequence[Row], statement: str) -> list[Row]:
    """The statement's checks that have a bound from an α that is claimed to be valid."""
    rows = [row for row in checks if row["statement"] == statement and "bound" in row]
    return [row for row in rows if row["version"] in ("corrected", "user")]


def lemma_1_factors(draws: Draws, checks: Sequence[Row]) -> list[Row]:
    """The rows of `slack`: factors whose product is Lemma 1's bound over its measurement.

    There are none unless one α holds for all positions and one example is replaced.
    """
    cell = draws.cell
    stated = cell.stated
    lemma_checks = _guaranteed_checks(checks, LEMMA_1.id)
    if not lemma_checks or not stated or not draws.has_distances:
        return []
    if (
        stated._has_alpha_per_position
        or stated.spread is not None
        or cell.perturbation != Replace()
    ):
        return []

    alpha = float(np.asarray(stated.alpha))
    sharp_alpha = alpha
    if isinstance(stated, PaperStability) and stated.sharp:
        sharp_alpha = stated.sharp
    largest_distance = np.nanmax(draws.distance)
    rms_distance = math.sqrt(np.nanmean(draws.distance**2))
    rms_deviation = math.sqrt(np.mean(draws.deviations[:, 0] ** 2))
    quantile = lemma_checks[0]["measured"]
    divisors = (alpha, largest_distance, rms_deviation, quantile)
    if not all(0 < divisor < math.inf for divisor in divisors):
        return []

    tail_factor = lemma_checks[0]["bound"] / (alpha * math.sqrt(cell.n))
    factors = {
        "proof": alpha / sharp_alpha,
        "distribution": sharp_alpha / largest_distance,
        "typical pair": largest_distance / rms_distance,
        "martingale": math.sqrt(cell.n) * rms_distance / rms_deviation,
        "tail": tail_factor * rms_deviation / quantile,
    }
    return [{"statement": LEMMA_1.id, "step": step, "factor": factors[step]} for step in STEPS]


def gap_bound_terms(
    draws: Draws, checks: Sequence[Row], context: Context, quantities: Mapping[str, Measurand]
) -> list[Row]:
    """The rows of `bound_terms`: a gap bound's two terms, beside the gap's mean and spread."""
    rows = []
    for statement in STATEMENTS.values():
        if not statement.has_two_terms:
            continue
        for check in _guaranteed_checks(checks, statement.id):
            # The sampling term is what remains of the bound at α = 0.
            sampling_term = float(statement.formula(context, 0.0, draws.cell.geometry))
            gaps = quantities[statement.quantity].values(draws)
            if statement.quantity == "gap" and not draws.cell.perturbation._not_a_redraw:
                # The paired gap has the gap's mean, with far less noise.
                mean = np.nanmean(quantities["paired_gap"].values(draws))
            else:
                mean = np.nanmean(gaps)
            rows.append(
                {
                    "statement": statement.id,
                    "stability": check["bound"] - sampling_term,
                    "sampling": sampling_term,
                    "mean": mean,
                    "spread": gaps.std(ddof=1) if len(gaps) > 1 else math.nan,
                }
            )
    return rows
