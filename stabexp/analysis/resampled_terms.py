"""How the coefficients vary over the bootstrap resamples, and which terms a sparse model keeps."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from stabexp._types import Array
from stabexp.adapters import recognition
from stabexp.adapters.exactness import needs_preprocessing
from stabexp.adapters.pipelines import divide
from stabexp.analysis import intervals
from stabexp.analysis.bootstrap import LEAST_SHARE_WORKED, PERCENTILE_LIMITS
from stabexp.analysis.intervals import Interval
from stabexp.analysis.lost_rank import LostRank, RankCheck
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.tables import build_table
from stabexp.analysis.terms import INTERCEPT, Terms, column_ranges
from stabexp.data import rows
from stabexp.engine.given_job import GivenJob, Predicted
from stabexp.engine.given_sample import GivenRecords
from stabexp.theory.objective import Objective


class ResampledTerms(NamedTuple):
    columns: dict[str, Array]  # of the table `terms`, each of the shape (outputs, terms)
    selection: pd.DataFrame


def resampled_terms(
    records: GivenRecords, terms: Terms, lost: LostRank, remarks: Remarks
) -> ResampledTerms:
    job = records.job
    shape = (len(terms.outputs), len(terms.names))
    columns = {name: np.full(shape, np.nan) for name in ("low", "high", "selected", "same_sign")}
    no_selection = ResampledTerms(columns, build_table("selection", []))
    if not records.resamples:
        return no_selection

    points = np.full((1 + len(records.resamples), job.affine.point.size), np.nan)
    points[0] = job.affine.point[0]
    for number, record in enumerate(records.resamples, 1):
        if isinstance(record, Predicted) and record.coefficients is not None:
            points[number] = record.coefficients
    values = terms.values(points)
    values[np.abs(values) <= terms.rounding] = 0  # one that is read from predictions carries some
    full_fit = values[0]
    refits = values[1:]  # (resamples, outputs, terms)
    has_worked = ~np.isnan(refits).any(axis=(1, 2))
    for number, directions in _lost_directions(records, lost, terms).items():
        refits[number][:, terms.involved_in(directions)] = np.nan

    counts = (~np.isnan(refits)).sum(axis=0)
    is_known = counts > LEAST_SHARE_WORKED * len(refits)
    if (counts < len(refits)).any():
        remarks.note(
            "A term’s interval and shares come from the resamples that determine it, and are left "
            "blank unless most do."
        )
    if not is_known.any():
        return no_selection
    known = refits[:, is_known]
    quantile = np.nanquantile if np.isnan(known).any() else np.quantile  # the first is far slower
    columns["low"][is_known], columns["high"][is_known] = quantile(known, PERCENTILE_LIMITS, axis=0)
    columns["selected"][is_known] = (np.abs(known) > 0).sum(axis=0) / counts[is_known]
    keeps_sign = np.sign(known) == np.sign(full_fit[is_known])
    columns["same_sign"][is_known] = keeps_sign.sum(axis=0) / counts[is_known]
    columns["same_sign"][full_fit == 0] = np.nan  # there is no sign to keep

    if not _selects_terms(job, terms, refits):
        return no_selection
    is_feature = np.array(terms.names) != INTERCEPT
    selections = np.abs(refits[has_worked][:, :, is_feature]) > 0
    return ResampledTerms(columns, _selection_table(selections, terms, remarks))


def _lost_directions(records: GivenRecords, lost: LostRank, terms: Terms) -> dict[int, Array]:
    """For each resample that leaves some terms undetermined, the directions in which it does."""
    learner = records.job.learner
    divided = divide(learner.estimator)
    if divided is None or not needs_preprocessing(learner):
        return lost.in_resamples
    # An encoder drops a category that is not drawn, so the model itself never sees the loss.
    objective = recognition.stated_objective(divided.model, terms.design.shape[1])
    if not isinstance(objective, Objective) or objective.is_penalised:
        return {}
    check = RankCheck(rows.dense(terms.design), learner.weights, objective.has_offset, drops=False)
    resamples = map(records.job.draw_resample, range(len(records.resamples)))
    return {number: check.in_resample(resample.at[0]) for number, resample in enumerate(resamples)}


def _selects_terms(job: GivenJob, terms: Terms, refits: Array) -> bool:
    """Whether the model leaves terms out by choice, and not only where their column is constant."""
    learner = job.learner
    objective = recognition.stated_objective(learner.estimator, learner.n_features, learner.outputs)
    if isinstance(objective, Objective):
        return objective.penalty.l1 > 0
    design = sparse.csr_array(terms.design)
    for number, refit in enumerate(refits):
        is_left_out = (refit == 0).any(axis=0)
        if is_left_out.any():
            varies = column_ranges(design[job.draw_resample(number).at[0]]) > 0
            if (is_left_out & terms.of_columns(varies, intercept=False)).any():
                return True
    return False


def _selection_table(selections: Array, terms: Terms, remarks: Remarks) -> pd.DataFrame:
    """`selections` has the shape (resamples, outputs, features)."""
    lines = []
    for number, output in enumerate(terms.outputs):
        index = selection_stability(selections[:, number])
        lines.append(
            {"output": output, "stability": index.value, "low": index.low, "high": index.high}
        )
    table = build_table("selection", lines)
    if table["stability"].isna().any():
        remarks.note(
            "The stability of the selection is undefined if the resamples all select every term, "
            "or all select none, or if there is only one resample."
        )
    return table


def selection_stability(selections: Array) -> Interval:
    """The index of Nogueira, Sechidis and Brown (2018), with their asymptotic 95% interval.

    `selections` (resamples, features) says which features each resample selects. The index is 1 if
    they all select the same ones, and about 0 if they select at random.
    """
    m, d = selections.shape
    shares = selections.mean(axis=0)
    mean_share = float(shares.mean())
    if m < 2 or mean_share in (0, 1):
        return intervals.NOTHING
    at_random = mean_share * (1 - mean_share)
    index = 1 - m / (m - 1) * float(np.mean(shares * (1 - shares))) / at_random

    # The delta method: each resample's part in the index, up to a constant.
    own_share = selections.mean(axis=1)
    agreement = selections @ shares / d - own_share * mean_share
    parts = (agreement + index * own_share * (mean_share - 1 / 2)) / at_random
    reach = intervals.Z * 2 * float(parts.std()) / math.sqrt(m)
    return Interval(index, max(index - reach, -1 / (m - 1)), min(index + reach, 1))
