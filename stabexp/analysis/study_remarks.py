"""What a reader must know about each learner of a study, and about the study as a whole."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stabexp.adapters import settings
from stabexp.adapters.penalty_settings import summed_penalty
from stabexp.analysis import intervals
from stabexp.analysis.draws import Draws
from stabexp.analysis.quantities import QUANTITIES
from stabexp.analysis.remarks import Remarks, incomparable
from stabexp.analysis.tables import Rows
from stabexp.engine.trajectory import IN_PASSES
from stabexp.engine.trials import Trial
from stabexp.norms.networks import PERMUTED


def on_learner(usable: list[Draws], randomised: bool, remarks: Remarks) -> None:
    def joined(field: Callable[[Trial], Any]) -> Any:
        return np.concatenate([draws.stacked(field) for draws in usable])

    cells, records = [draws.cell for draws in usable], [draws.records for draws in usable]
    estimator, constant = cells[0].learner.estimator, joined(lambda t: t.risks.is_constant)
    remarks.on_warnings(r.warnings for cell in records for r in [*cell.pilot, *cell.trials])
    distances, errors = joined(lambda t: t.compared.distance), joined(lambda t: t.compared.error)
    remarks.on_distances(distances, errors, joined(lambda t: t.place.size))
    for note in dict.fromkeys(note for cell in cells for note in cell.learner.notes):
        remarks.note(note)
    remarks.on_constant(int(constant.sum()), len(constant))
    remarks.on_audits(estimator, [(d.records.audit, d.distance) for d in usable])
    remarks.on_iterations(
        estimator, joined(lambda t: t.place.n_iter), joined(lambda t: t.compared.n_iter)
    )
    _on_table(usable, remarks)
    _on_quantities(usable, remarks)
    _on_shifted_rows(usable, remarks)
    _on_trajectories(usable, remarks)
    if cells[0].norm.kind == "parameters":
        (remarks.caution if randomised else remarks.note)(PERMUTED)
    if randomised:
        remarks.note(
            "The learner is randomised. Both fits of a pair share a seed and each trial has a new "
            "one, so the deviation includes the seed's effect."
        )
    elif settings.has_seed(estimator, fixed=True):
        remarks.note(
            "Its random_state is fixed, so all trials share it. Set it to None to vary it."
        )
    penalties = {summed_penalty(cell.learner.estimator) for cell in cells}
    if len(cells) > 1 and len(penalties) == 1 and (fixed := penalties.pop()):
        remarks.caution(
            f"A fixed {fixed.name}={fixed.value} makes λ fall as 1/n, so distances fall more "
            "slowly and the bounds stop falling. For a fixed λ, pass a function of n that sets "
            f"{fixed.rule}."
        )
    for reason in dict.fromkeys(
        c.stated.reason for c in cells if c.stated and c.stated.alpha is None
    ):
        remarks.note(f"The paper's bounds do not apply: {reason or 'the learner states no α'}.")


def _on_table(usable: list[Draws], remarks: Remarks) -> None:
    """Drawing with replacement is right for the theory, but scores a fit on its own rows too."""
    sized = [(d, len(table)) for d in usable if (table := d.cell.source.finite) is not None]
    if not sized:
        return
    remarks.note(
        "The table is the population, so risk counts the rows that a fit was trained on. "
        "held_out_risk counts only the others."
    )
    if set_aside := usable[0].cell.source.held_out:
        remarks.note(
            f"{len(set_aside[1]):,} rows are held out, and predictions are compared on those. "
            f"Samples are drawn with replacement from the other {sized[0][1]:,}, so they repeat "
            "rows, and a fit on all of your rows is likely to be more accurate."
        )
    if inner := settings.validates(usable[0].cell.learner.estimator):
        remarks.caution(
            f"It tunes itself on held-back rows ({inner}), but a sample from a table repeats rows, "
            "and copies land on both sides of that split. So it chooses settings that memorise, "
            "and its distances and held_out_risk may differ from those on new data. Fix its "
            "settings, or use influence, which repeats no row."
        )
    if set_aside:  # the result leads with those rows
        return
    advice = "Compare accuracy by held_out_risk. On new data, gaps and deviations may be larger."
    apart = []
    for draws, _ in sized:
        known = ~np.isnan(draws.held_out_risk)
        risk, held_out = draws.risk[known], draws.held_out_risk[known]
        if known.any() and intervals.mean_interval(held_out - risk).low > 0.05 * abs(risk.mean()):
            apart.append(
                (float((held_out - risk).mean()), draws.cell.n, risk.mean(), held_out.mean())
            )
    if apart:
        _, n, risk, held_out = max(apart)
        remarks.caution(
            f"The risk flatters this learner: at n={n} it is {risk:.3g} on the whole table, but "
            f"{held_out:.3g} on the rows that were not drawn. {advice}"
        )
    if beyond := [(draws.cell.n, rows) for draws, rows in sized if draws.cell.n > rows]:
        remarks.caution_once(
            f"From n={beyond[0][0]} on, a sample is larger than the table's {beyond[0][1]:,} rows, "
            f"so it repeats rows and the risk is mostly taken on rows that the fit saw. " + advice
        )


def _on_quantities(usable: list[Draws], remarks: Remarks) -> None:
    faults = [(d.cell.n, fault) for d in usable for trial in d.trials for fault in trial.faults]
    for name in dict.fromkeys(fault.quantity for _, fault in faults):
        own = [(n, fault.message) for n, fault in faults if fault.quantity == name]
        remarks.caution(
            f"The quantity {name!r} gave no number for {len(own):,} of the pairs, and its results "
            f"describe only the others. The first, at n={own[0][0]}: {own[0][1]}"
        )
    trials = [trial for draws in usable for trial in draws.trials]
    if any(np.nansum(draws.distance) for draws in usable):
        always = [name for name, quantity in QUANTITIES.items() if not quantity.optional]
        for name in (name for name in trials[0].values if name not in always):
            values = np.concatenate([trial.values[name] for trial in trials])
            if (values == 0).all():
                remarks.caution(
                    f"The quantity {name!r} is exactly 0 for all {len(values):,} pairs, though the "
                    "fits differ. If only rare pairs move it, its mean is above 0: raise pairs."
                )


def _on_shifted_rows(usable: list[Draws], remarks: Remarks) -> None:
    draws = usable[-1]
    noise = [distance for distance in draws.records.audit.reordered if not math.isnan(distance)]
    if noise and np.mean(noise) > 0.2 * (mean := np.nanmean(draws.distance)):
        remarks.caution(
            f"Removal moves the later rows up, and this learner feels their order: at n="
            f"{draws.cell.n}, reordering alone moves it by {np.mean(noise):.3g}, against a mean "
            f"distance of {mean:.3g}. Replacement keeps every other row in its place."
        )


def _on_trajectories(usable: list[Draws], remarks: Remarks) -> None:
    learner = usable[0].cell.learner
    if learner.snapshots and not learner.batches:
        remarks.note(IN_PASSES)
    elif learner.snapshots:
        reasons = (t.trajectory.no_bound for d in usable for t in d.trials if t.trajectory)
        for reason in filter(None, dict.fromkeys(reasons)):
            remarks.note(f"The trajectories have no bound: {reason}.")


def on_study(tables: Rows, learners: dict[str, Any], delta: float, remarks: Remarks) -> None:
    for caution in incomparable(learners):
        remarks.caution(caution)
    if any(math.isnan(row["quantile_high"]) for row in tables["summary"]):
        needed = math.ceil(math.log(0.05) / math.log1p(-delta))
        remarks.note(
            f"With fewer than {needed:.9g} trials, a quantile has no upper confidence limit."
        )
