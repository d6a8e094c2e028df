"""The notes and cautions of `measure`.

To add one, write a function that tests its condition and calls `remarks.caution` or
`remarks.note`. Call it from `on_learner`, or from `on_study` if it compares learners. The order of
the calls is the order in which a reader sees the remarks.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from stabexp._types import Array
from stabexp.adapters import seeding, settings
from stabexp.adapters.penalty_settings import summed_penalty
from stabexp.adapters.scoring import Scoring
from stabexp.analysis import intervals
from stabexp.analysis.constants import overruled_constants
from stabexp.analysis.draws import Draws
from stabexp.analysis.quantities import QUANTITIES
from stabexp.analysis.remarks import Remarks, incomparable
from stabexp.analysis.tables import RowsByTable
from stabexp.engine.plan import Cell
from stabexp.engine.trajectory import PARTIAL_FIT_NOTE
from stabexp.engine.trials import Trial
from stabexp.norms.networks import PERMUTED_UNITS_CAUTION

_LARGE_OPTIMISM = 0.05  # the excess of the held-out risk, as a share of the risk
_LARGE_ORDER_NOISE = 0.2  # the effect of reordering the rows, as a share of the mean distance
_HELD_OUT_ADVICE = (
    "Compare accuracy by held_out_risk. On new data, gaps and deviations may be larger."
)


def on_learner(draws_by_size: list[Draws], randomised: bool, remarks: Remarks) -> None:
    """Add the remarks about one learner, from its draws at each size at which a trial worked."""
    _on_fits(draws_by_size, remarks)
    _on_table(draws_by_size, remarks)
    _on_missing_values(draws_by_size, remarks)
    _on_zero_quantities(draws_by_size, remarks)
    _on_row_order(draws_by_size[-1], remarks)
    _on_trajectories(draws_by_size, remarks)
    _on_seeds(draws_by_size[0], randomised, remarks)
    _on_fixed_penalty(draws_by_size, remarks)
    _on_missing_alpha(draws_by_size, remarks)


def on_study(
    tables: RowsByTable, learners: Mapping[str, Mapping[str, Any]], delta: float, remarks: Remarks
) -> None:
    """Add the remarks about the study as a whole."""
    for caution in incomparable(learners):
        remarks.caution(caution)
    if any(math.isnan(row["quantile_high"]) for row in tables["summary"]):
        # The largest of m values is below the 1 − δ quantile with probability (1 − δ)^m.
        needed = math.ceil(math.log(intervals.MISS_PROBABILITY) / math.log1p(-delta))
        remarks.note(
            f"With fewer than {needed:.9g} trials, a quantile has no upper confidence limit."
        )


def on_loss(scoring: Scoring, remarks: Remarks) -> None:
    """Name the loss, and say what a user's function is given."""
    remarks.note(f"Risks, gaps and changes of loss are in the {scoring.name} loss.")
    if scoring.function and scoring.target.classes:
        remarks.note(
            "The loss function gets the predicted labels, not scores or probabilities, and no "
            "bound on a loss or a gap applies to it. For those, name a loss such as 'logistic', "
            "'hinge', 'brier' or 'log_loss'."
        )


def on_constants(cell: Cell, in_use: Mapping[str, Any], remarks: Remarks) -> None:
    """Caution about each constant that the learner states and that stabexp does not use."""
    for name in overruled_constants(cell, in_use):
        text = (
            f"The learner states a constant {name}, but stabexp has its own {name}, which the "
            f"bounds use. The stated one is kept as learner_{name}. Rename it, or state what "
            "the bounds should use in the fields of Stability: alpha, radius and feature_bound."
        )
        if remarks.prefix + text not in remarks.cautions:  # every size has the same clash
            remarks.caution(text)


def _on_fits(draws_by_size: list[Draws], remarks: Remarks) -> None:
    """Warnings, noise in the distances, constant fits, the audit and early stopping."""

    def at_all_sizes(field: Callable[[Trial], Array | float]) -> Array:
        return np.concatenate([draws.stacked(field) for draws in draws_by_size])

    warning_counts = []
    learner_notes: list[str] = []
    for draws in draws_by_size:
        for record in [*draws.records.pilot, *draws.records.trials]:
            warning_counts.append(record.warnings)
        learner_notes += draws.cell.learner.notes

    remarks.on_warnings(warning_counts)
    remarks.on_distances(
        at_all_sizes(lambda trial: trial.compared.distance),
        at_all_sizes(lambda trial: trial.compared.error),
        at_all_sizes(lambda trial: trial.place.size),
    )
    for note in dict.fromkeys(learner_notes):
        remarks.note(note)
    is_constant = at_all_sizes(lambda trial: trial.risks.is_constant)
    remarks.on_constant(int(is_constant.sum()), len(is_constant))
    estimator = draws_by_size[0].cell.learner.estimator
    remarks.on_audits(estimator, [(draws.records.audit, draws.distance) for draws in draws_by_size])
    remarks.on_iterations(
        estimator,
        at_all_sizes(lambda trial: trial.place.n_iter),
        at_all_sizes(lambda trial: trial.compared.n_iter),
    )


class _OnTable(NamedTuple):
    """The draws at one size, and the number of rows of the table that they were sampled from."""

    draws: Draws
    table_rows: int


def _on_table(draws_by_size: list[Draws], remarks: Remarks) -> None:
    """Sampling with replacement is right for the theory, but scores a fit on its own rows too."""
    sizes = [
        _OnTable(draws, len(draws.cell.source.sampled_table))
        for draws in draws_by_size
        if draws.cell.source.sampled_table is not None
    ]
    if not sizes:
        return
    remarks.note(
        "The table is the population, so risk counts the rows that a fit was trained on. "
        "held_out_risk counts only the others."
    )
    cell = draws_by_size[0].cell
    held_out = cell.source.held_out
    if held_out:
        remarks.note(
            f"{len(held_out[1]):,} rows are held out, and predictions are compared on those. "
            f"Samples are drawn with replacement from the other {sizes[0].table_rows:,}, so they "
            "repeat rows, and a fit on all of your rows is likely to be more accurate."
        )
    validation_setting = settings.validation_setting(cell.learner.estimator)
    if validation_setting:
        remarks.caution(
            f"It tunes itself on held-back rows ({validation_setting}), but a sample from a table "
            "repeats rows, and copies land on both sides of that split. So it chooses settings "
            "that memorise, and its distances and held_out_risk may differ from those on new "
            "data. Fix its settings, or use influence: its removals repeat no row, and its "
            "bootstrap keeps copies in one fold or says that it cannot."
        )
    if not held_out:  # otherwise the result leads with the held-out rows, and not with the risk
        _on_optimistic_risk([size.draws for size in sizes], remarks)
        _on_samples_larger_than_table(sizes, remarks)


class _Optimism(NamedTuple):
    """By how much the mean held-out risk exceeds the mean risk at one size."""

    excess: float
    n: int
    risk: float
    held_out_risk: float


def _on_optimistic_risk(draws_by_size: list[Draws], remarks: Remarks) -> None:
    """Caution if the risk is clearly lower on the whole table than on the rows not drawn."""
    optimistic = []
    for draws in draws_by_size:
        has_held_out = ~np.isnan(draws.held_out_risk)
        if not has_held_out.any():
            continue
        risk = draws.risk[has_held_out]
        held_out_risk = draws.held_out_risk[has_held_out]
        excess = intervals.mean_interval(held_out_risk - risk)
        if excess.low > _LARGE_OPTIMISM * abs(risk.mean()):
            optimistic.append(
                _Optimism(excess.value, draws.cell.n, risk.mean(), held_out_risk.mean())
            )
    if optimistic:
        worst = max(optimistic)
        remarks.caution(
            f"The risk flatters this learner: at n={worst.n} it is {worst.risk:.3g} on the whole "
            f"table, but {worst.held_out_risk:.3g} on the rows that were not drawn. "
            + _HELD_OUT_ADVICE
        )


def _on_samples_larger_than_table(sizes: list[_OnTable], remarks: Remarks) -> None:
    for draws, table_rows in sizes:
        if draws.cell.n > table_rows:
            remarks.caution_once(
                f"From n={draws.cell.n} on, a sample is larger than the table's {table_rows:,} "
                "rows, so it repeats rows and the risk is mostly taken on rows that the fit saw. "
                + _HELD_OUT_ADVICE
            )
            return


def _on_missing_values(draws_by_size: list[Draws], remarks: Remarks) -> None:
    """Caution about each quantity or statistic that gave no number in some trials."""
    faults_by_quantity: dict[str, list[str]] = {}
    for draws in draws_by_size:
        for trial in draws.trials:
            for fault in trial.faults:
                description = f"at n={draws.cell.n}: {fault.message}"
                faults_by_quantity.setdefault(fault.quantity, []).append(description)
    for name, faults in faults_by_quantity.items():
        if name in draws_by_size[0].trials[0].statistics:
            remarks.caution(
                f"The statistic {name!r} gave no number for {len(faults):,} of the samples, so at "
                f"their sizes no claim that uses it is judged. The first, {faults[0]}"
            )
            continue
        remarks.caution(
            f"The quantity {name!r} gave no number for {len(faults):,} of the pairs, and its "
            f"results describe only the others. The first, {faults[0]}"
        )


def _on_zero_quantities(draws_by_size: list[Draws], remarks: Remarks) -> None:
    """Caution about each optional or user's quantity that is always 0 although the fits differ."""
    fits_differ = any(np.nansum(draws.distance) for draws in draws_by_size)
    if not fits_differ:
        return
    trials = [trial for draws in draws_by_size for trial in draws.trials]
    for name in trials[0].values:
        if name in QUANTITIES and not QUANTITIES[name].optional:
            continue
        values = np.concatenate([trial.values[name] for trial in trials])
        if (values == 0).all():
            remarks.caution(
                f"The quantity {name!r} is exactly 0 for all {len(values):,} pairs, though the "
                "fits differ. If only rare pairs move it, its mean is above 0: raise pairs."
            )


def _on_row_order(draws: Draws, remarks: Remarks) -> None:
    """Caution if the fit depends on row order, which the removal of a row changes too."""
    reordered = [distance for distance in draws.records.audit.reordered if not math.isnan(distance)]
    if not reordered:
        return
    noise = np.mean(reordered)
    mean_distance = np.nanmean(draws.distance)
    if noise > _LARGE_ORDER_NOISE * mean_distance:
        remarks.caution(
            f"Removal moves the later rows up, and this learner’s fit depends on row order: at n="
            f"{draws.cell.n}, reordering alone moves it by {noise:.3g}, against a mean "
            f"distance of {mean_distance:.3g}. Replacement keeps every other row in its place."
        )


def _on_trajectories(draws_by_size: list[Draws], remarks: Remarks) -> None:
    learner = draws_by_size[0].cell.learner
    if not learner.snapshots:
        return
    if not learner.batches:
        remarks.note(PARTIAL_FIT_NOTE)
        return
    trials = [trial for draws in draws_by_size for trial in draws.trials]
    reasons = [trial.trajectory.no_bound for trial in trials if trial.trajectory]
    for reason in dict.fromkeys(reasons):
        if reason:
            remarks.note(f"The trajectories have no bound: {reason}.")


def _on_seeds(draws: Draws, randomised: bool, remarks: Remarks) -> None:
    """Say what the learner's own randomness does to the numbers."""
    if draws.cell.norm.kind == "parameters":
        if randomised:
            remarks.caution(PERMUTED_UNITS_CAUTION)
        else:
            remarks.note(PERMUTED_UNITS_CAUTION)
    if randomised:
        remarks.note(
            "The learner is randomised. Both fits of a pair share a seed and each trial has a new "
            "one, so the deviation includes the seed's effect."
        )
    elif seeding.has_seed(draws.cell.learner.estimator, fixed=True):
        remarks.note(
            "Its random_state is fixed, so all trials share it. Set it to None to vary it."
        )


def _on_fixed_penalty(draws_by_size: list[Draws], remarks: Remarks) -> None:
    """Caution if the penalty on a summed loss is the same at several sizes."""
    penalties = {summed_penalty(draws.cell.learner.estimator) for draws in draws_by_size}
    if len(draws_by_size) < 2 or len(penalties) > 1:
        return
    penalty = penalties.pop()
    if penalty:
        remarks.caution(
            f"A fixed {penalty.name}={penalty.value} makes λ fall as 1/n, so distances fall more "
            "slowly and the bounds stop falling. For a fixed λ, pass a function of n that sets "
            f"{penalty.rule}."
        )


def _on_missing_alpha(draws_by_size: list[Draws], remarks: Remarks) -> None:
    stabilities = [draws.cell.stated for draws in draws_by_size]
    reasons = [stated.reason for stated in stabilities if stated and stated.alpha is None]
    for reason in dict.fromkeys(reasons):
        because = reason if reason else "the learner states no α"
        remarks.note(f"The paper's bounds do not apply: {because}.")
