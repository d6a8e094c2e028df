"""Beside a ranking: the coefficients, what each row does to them, and what the top rows hold."""

from typing import Any

import numpy as np
import pandas as pd

from stabexp._types import Array
from stabexp.adapters.sandwich import sandwich_root
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.tables import long_table, study_table
from stabexp.analysis.terms import Terms
from stabexp.data import rows
from stabexp.data.table import Table
from stabexp.engine.given_job import GivenJob
from stabexp.engine.given_sample import GivenRecords
from stabexp.errors import Unsupported
from stabexp.execution.guard import Failure

LISTED, _MOST_COLUMNS = 20, 30  # the rows and columns whose values a result keeps


def mean_of_draws(values: Array, count: int) -> Array:
    """For each row, the mean over the draws that worked."""
    draws = values.reshape(count, len(values) // max(count, 1), *values.shape[1:])
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(draws, axis=1) / np.sum(~np.isnan(draws), axis=1))


def on_coefficients(
    records: GivenRecords, table: Table, names: Array, remarks: Remarks
) -> dict[str, Any]:
    """The tables `coefficients` and `terms`."""
    job = records.job
    for reason in records.ladders["coefficients"].reasons:
        remarks.note(f"There are no effects on coefficients: {reason}.")
    if not job.coefficient_norm:
        axes = {"row": names[:0], "output": [], "term": []}
        return {"coefficients": long_table(axes, change=np.empty(0))}
    if job.coefficient_norm.on_link:
        remarks.note("Coefficients are on the scale of the link: they change the log of the mean.")
    terms = Terms(*job.affine, table, job.learner)
    moves = terms.changes(mean_of_draws(records.moved.coefficients, len(names)))
    worked = ~np.isnan(moves).any(axis=(1, 2))
    axes = {"output": terms.outputs, "term": terms.names}
    estimates = terms.values(job.affine[1])
    return {
        "coefficients": long_table({"row": names[worked]} | axes, change=moves[worked]),
        "terms": long_table(
            axes, estimate=estimates, std_error=_errors(job, terms, remarks) + 0 * estimates
        ),
    }


def _errors(job: GivenJob, terms: Terms, remarks: Remarks) -> Array | float:
    assert job.ranked
    groups = job.ranked.groups
    root = sandwich_root(job.learner, job.X, job.y, job.affine[1][0], groups)
    if isinstance(root, Unsupported):
        remarks.note(f"The terms have no standard errors: {root.reason}.")
        return np.nan
    remarks.note(
        f"Standard errors are sandwich ones (HC0){', clustered by group' if groups else ''}, with "
        "no correction for small samples. They leave out any bias from a penalty."
    )
    return np.asarray(np.linalg.norm(terms.changes(root), axis=0))


def examples(job: GivenJob, table: Table, ranked: Any) -> Any:
    """The rows that lead by distance or by held-out loss, as the user gave them."""
    leading = (
        ranked.dropna(subset=by).nlargest(LISTED, by) for by in ("distance", "held_out_loss")
    )
    at = np.unique(np.concatenate([each["position"] for each in leading]))
    if not at.size or (job.ranked and job.ranked.groups):
        return study_table("examples", [])
    X, y = table._as_given
    X = rows.take(X, at)
    shown = (
        X.iloc[:, :_MOST_COLUMNS]
        if isinstance(X, pd.DataFrame)
        else X[:, None]
        if X.ndim == 1
        else X[:, :_MOST_COLUMNS]
    )
    shown = pd.DataFrame(shown.toarray() if hasattr(shown, "toarray") else shown)
    columns = {
        "target": zip(table._targets, y[at].reshape(len(at), -1).T, strict=True),
        "prediction": _predictions(job, table, at).items(),
        "feature": zip(rows.column_names(X), (values for _, values in shown.items()), strict=False),
    }
    parts = [
        {"position": at, "role": role, "column": name, "value": [_text(v) for v in values]}
        for role, named in columns.items()
        for name, values in named
    ]
    return study_table("examples", parts)


def _predictions(job: GivenJob, table: Table, at: Array) -> dict[str, Array]:
    def predict() -> dict[str, Array]:
        X, target = rows.take(job.X, at), job.learner.target
        if target.is_binary and job.output_kind == "probabilities":
            return {f"P({target.classes[0][1]})": job.base.fit.outputs(X, "probabilities")[0, :, 0]}
        found = job.base.fit.predictions(X)[0].reshape(len(at), -1)
        if table._scaling and not target.classes:
            found = found * table._scaling.y_spread + table._scaling.y_centre
        return {
            f"predicted {name}": each for name, each in zip(table._targets, found.T, strict=True)
        }

    found = job.base.attempt(predict)
    return {} if isinstance(found, Failure) else found


def _text(value: Any) -> str:
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"
    return str(value)[:200]
