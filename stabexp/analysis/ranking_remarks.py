"""The notes and cautions of `influence`, `remove_one` and `replace_one`.

To add one, write a function that tests its condition and calls `remarks.caution` or
`remarks.note`. Call it from `on_fits` if it holds for all three workflows, or from `on_rows` if it
is about the ranking of `influence`. The order of the calls is the order in which a reader sees the
remarks. Remarks about the coefficients and the bootstrap are in `effects` and `bootstrap`.
"""

import numpy as np

from stabexp._types import Array
from stabexp.adapters import settings
from stabexp.analysis import bag_remarks
from stabexp.analysis.lost_rank import LostRank, without_lost_rank
from stabexp.analysis.noise import Noise
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.row_statistics import RowStatistics
from stabexp.analysis.standard_errors import on_few_clusters
from stabexp.analysis.terms import list_briefly
from stabexp.engine.given_job import DISTANCE_LADDER
from stabexp.engine.given_sample import GivenRecords

_TOP_ROWS = 10  # so many rows at the top of a ranking should be above the solver's error
_MOST_ROWS = 0.9  # this share of the rows should stand out from the noise


def on_fits(records: GivenRecords, change_names: Array, lost: LostRank, remarks: Remarks) -> None:
    """Add the remarks about the fits. `change_names` names the row or group of each change."""
    job = records.job
    compared = records.moved.compared
    for note in job.learner.notes:
        remarks.note(note)
    bag_remarks.on_pool(records, _unit(records), change_names, remarks)
    _on_failed_fits(records, change_names, remarks)
    # `on_lost_rank` says more than the fits' own warning does.
    remarks.on_warnings(map(without_lost_rank, records.warnings) if lost else records.warnings)
    if len(job.changes):
        remarks.on_norm(records.ladders[DISTANCE_LADDER], bool(job.learner.target.classes))
        remarks.on_distances(compared.distance, compared.error, job.base.space.size(job.base.point))
    remarks.on_constant(int(records.full.is_constant), 1)
    _on_interpolation(records, remarks)
    estimator = job.learner.estimator
    remarks.on_audits(estimator, [(records.audit, compared.distance)])
    remarks.on_iterations(estimator, settings.iteration_count(job.base.fit.model), compared.n_iter)


def on_rows(records: GivenRecords, statistics: RowStatistics, remarks: Remarks) -> None:
    """Add the remarks about a ranking."""
    ranked = records.job.ranked
    assert ranked
    _on_failed_removals(records, statistics.names, remarks)
    on_few_clusters(ranked.clusters, ranked.groups, records.job.learner.weights, remarks)
    if not records.pooled:
        _on_solver_error(statistics.noise, remarks)
    bag_remarks.on_own_size(records, statistics.unit, remarks)
    on_noise(statistics.noise, remarks)
    _on_sampled_replacements(statistics, remarks)


def on_lost_rank(
    records: GivenRecords, change_names: Array, lost: LostRank, terms: list[str], remarks: Remarks
) -> None:
    """Name what the changes and the resamples leave undetermined. `terms` are the changes' ones."""
    if lost.directions:
        names = change_names[sorted(lost.directions)]
        removed = _named(_unit(records), names)
        if len(set(names)) > 1:
            removed = f"any one of the {removed}"
        what = list_briefly([repr(term) for term in terms]) if terms else "every coefficient"
        blank = " The change of such a term is left blank." if terms else ""
        remarks.caution(
            f"Without {removed}, the data do not determine {what}. Such a refit counts with the "
            f"learner’s own choice among equally good fits, and its distance depends on it.{blank}"
        )
    if lost.in_resamples:
        assert records.job.ranked
        what = "every coefficient"
        if lost.points:
            point_names = records.job.ranked.point_names[list(lost.points)]
            what = f"the prediction for {_named('row', point_names)}"
        remarks.caution(
            f"In {len(lost.in_resamples):,} of the {len(records.resamples):,} resamples, the data "
            f"do not determine {what}, as when a rare category is not drawn. Such a fit counts "
            "with the learner’s own choice among equally good ones."
        )


def _unit(records: GivenRecords) -> str:
    ranked = records.job.ranked
    return "group" if ranked and ranked.groups else "row"


def _named(unit: str, names: Array) -> str:
    """The text "row 3", or "rows 3, 5 and 8"."""
    distinct = [str(name) for name in dict.fromkeys(names)]
    return f"{unit if len(distinct) == 1 else unit + 's'} {list_briefly(distinct)}"


def _on_failed_fits(records: GivenRecords, change_names: Array, remarks: Remarks) -> None:
    noun = _unit(records)
    failures = records.moved.failures.items()
    remarks.on_failures([(f"for {noun} {change_names[change]}", why) for change, why in failures])


def _on_failed_removals(records: GivenRecords, names: Array, remarks: Remarks) -> None:
    """A ranking by replacement also removes each row, for its held-out loss."""
    failures = [(f"for row {names[row]}", why) for row, why in records.held_out_failures.items()]
    remarks.on_failures(failures, "fits for a held-out loss")


def _on_interpolation(records: GivenRecords, remarks: Remarks) -> None:
    if records.full.interpolates and not records.full.is_constant and len(records.job.changes):
        remarks.caution(
            "The model reproduces its training targets, and the norm is taken over those rows, so "
            "a distance sees little but the changed row. To see new points too, pass "
            "them as points, or use measure."
        )


def on_noise(noise: Noise, remarks: Remarks) -> None:
    """Say how far noise alone moves the fit, with a caution if many rows move it no further."""
    if noise.bags:
        _on_monte_carlo_error(noise, remarks)
        return
    floor = noise.floor
    if floor.failed_fits:
        remarks.caution(
            f"{floor.failed_fits:,} of the refits that measure the noise failed, so there may be "
            "more noise than is shown."
        )
    rows = noise.moving_rows
    if floor.level == 0 or rows == 0:
        return
    text = f"Noise alone moves the model: {floor.describe()}."
    clear_rows = noise.clear_rows
    if clear_rows >= _MOST_ROWS * rows or noise.is_negligible:
        remarks.note(text)
    elif clear_rows == 0:
        remarks.caution(
            f"{text} No row stands out from that: the ranking is within that noise. {noise.remedy}"
        )
    else:
        verb = "stands" if clear_rows == 1 else "stand"
        remarks.caution(
            f"{text} Only {clear_rows:,} of {len(noise.distances):,} rows {verb} out from that; "
            f"the rest of the ranking is within that noise. {noise.remedy}"
        )


def _on_monte_carlo_error(noise: Noise, remarks: Remarks) -> None:
    hidden = noise.moving_rows - noise.clear_rows
    if hidden == 0:
        return
    text = (
        f"Of the {len(noise.distances):,} distances, {hidden:,} cannot be told from noise, being "
        f"at most {bag_remarks.STANDARD_ERRORS_TO_STAND_OUT} standard errors. Such a distance is "
        f"uncertain, and need not be small. {noise.remedy}"
    )
    if noise.clear_rows >= _MOST_ROWS * noise.moving_rows or noise.is_negligible:
        remarks.note(text)
    else:
        remarks.caution(text)


def _on_solver_error(noise: Noise, remarks: Remarks) -> None:
    """Caution if the certified error or rounding could have made the top of the ranking."""
    clear_rows = int(np.count_nonzero(noise.distances > noise.errors))
    if clear_rows < min(_TOP_ROWS, noise.moving_rows):
        subject = f"Only {clear_rows} of the rows move" if clear_rows else "No row moves"
        remarks.caution(
            f"{subject} the model by more than the solver's error and rounding. The rest of the "
            "ranking is within that noise."
        )


def _on_sampled_replacements(statistics: RowStatistics, remarks: Remarks) -> None:
    """Say how much the distances depend on which replacements were drawn."""
    if not statistics.has_sampled_replacements:
        return
    text = (
        f"Each row met {statistics.draws:,} of the {statistics.possible_replacements:,} "
        "possible replacements"
    )
    errors = statistics.replacement_error
    has_error = (statistics.distance > 0) & ~np.isnan(errors)
    if not has_error.any():
        remarks.note(f"{text}, and others may give other distances.")
        return
    typical_share = np.median(errors[has_error] / statistics.distance[has_error])
    remarks.note(
        f"{text}. That choice gives a typical distance a standard error of {typical_share:.0%} "
        "(replacement_error), and more if a few rows are extreme. Raise draws to lower it, or "
        "remove rows instead."
    )
