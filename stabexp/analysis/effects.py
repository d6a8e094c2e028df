"""The tables beside a ranking: the coefficients, each row's effect on them, and the top rows."""

import math

import numpy as np
import pandas as pd

from stabexp._types import Array, Features
from stabexp.analysis import explanations
from stabexp.analysis.lost_rank import LostRank
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.resampled_terms import resampled_terms
from stabexp.analysis.row_statistics import mean_of_draws
from stabexp.analysis.standard_errors import standard_errors_of
from stabexp.analysis.tables import build_table, long_table
from stabexp.analysis.terms import Terms
from stabexp.data import rows
from stabexp.data.options import option
from stabexp.data.table import Table
from stabexp.engine.given_job import COEFFICIENT_LADDER, GivenJob
from stabexp.engine.given_sample import GivenRecords
from stabexp.execution.guard import Failure

# A result keeps the user's own values for so many top rows, columns and characters of a cell.
TOP_ROWS = 20
_MANY_LINES = 250_000  # about 10 MB
_OTHER_BYTES_PER_LINE = 27  # a number at full precision, the commas and the line end
_MOST_COLUMNS = 30
_MOST_CHARACTERS = 200


def coefficient_tables(
    records: GivenRecords,
    table: Table,
    names: Array,
    lost: LostRank,
    remarks: Remarks,
) -> dict[str, pd.DataFrame]:
    """The tables `coefficients`, `terms` and `selection`. `names` are of the ranked rows."""
    job = records.job
    for reason in records.ladders[COEFFICIENT_LADDER].reasons:
        remarks.note(f"There are no effects on coefficients: {reason}.")
    if not job.coefficient_norm:
        empty = long_table({"row": names[:0], "output": [], "term": []}, change=np.empty(0))
        return {"coefficients": empty}
    if job.coefficient_norm.on_link:
        remarks.note("Coefficients are on the scale of the link: they change the log of the mean.")

    space, full_fit = job.affine
    terms = Terms(space, full_fit, table, job.learner)
    changes = terms.changes(mean_of_draws(records.moved.coefficients, len(names)))
    worked = ~np.isnan(changes).any(axis=(1, 2))
    # A change is unknown where the refit's own coefficient is an arbitrary choice.
    draws = len(job.changes) // max(len(names), 1)
    for position, directions in lost.directions.items():
        changes[position // draws][:, terms.involved_in(directions)] = np.nan

    estimates = terms.values(full_fit)
    standard_errors = np.broadcast_to(
        standard_errors_of(job, table, terms, remarks), estimates.shape
    )
    resampled = resampled_terms(records, terms, lost, remarks)
    axes = {"output": terms.outputs, "term": terms.names}
    if not worked.all():
        names = names[worked]
        changes = changes[worked]
    _note_large_table([names, terms.outputs, terms.names], remarks)
    return {
        "coefficients": long_table({"row": names, **axes}, change=changes),
        "terms": long_table(
            axes,
            estimate=estimates,
            std_error=standard_errors,
            **resampled.columns,
            rounding=terms.rounding,
        ),
        "selection": resampled.selection,
    }


def _note_large_table(axes: list[Array | list[str]], remarks: Remarks) -> None:
    """`axes` holds the labels of the rows, the outputs and the terms in `coefficients`."""
    lines = math.prod(map(len, axes))
    if lines < _MANY_LINES:
        return
    label_bytes = sum(np.char.str_len(np.asarray(labels, dtype=str)).mean() for labels in axes)
    megabytes = lines * (label_bytes + _OTHER_BYTES_PER_LINE) / 1e6
    remarks.note(
        f"coefficients.csv takes about {megabytes:,.0f} MB in a result folder: it has {lines:,} "
        f"lines, one for each ranked row and term. To rank fewer rows, pass {option('rows')}."
    )


def examples(
    job: GivenJob, table: Table, ranking: pd.DataFrame, explained: pd.DataFrame
) -> pd.DataFrame:
    """The table `examples`: the rows that a page lists, as the user gave them."""
    top_positions = [
        ranking.dropna(subset=column).nlargest(TOP_ROWS, column)["position"]
        for column in ("distance", "held_out_loss")
    ]
    for lines in explanations.by_prediction(explained)[:TOP_ROWS]:
        top_positions += [side["position"] for side in explanations.strongest(lines)]
    positions = np.unique(np.concatenate(top_positions))
    if positions.size == 0 or (job.ranked and job.ranked.groups):
        return build_table("examples", [])

    X, y = table._original
    X = rows.take(X, positions)
    features = [values for _, values in _first_columns(X).items()]
    targets = y[positions].reshape(len(positions), -1).T
    columns_by_role = {
        "target": zip(table._targets, targets, strict=True),
        "prediction": _predictions(job, table, positions).items(),
        "feature": zip(rows.column_names(X), features, strict=False),
    }
    parts = []
    for role, columns in columns_by_role.items():
        for name, values in columns:
            texts = [_cell_text(value) for value in values]
            parts.append({"position": positions, "role": role, "column": name, "value": texts})
    return build_table("examples", parts)


def _first_columns(X: Features) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        columns = X.iloc[:, :_MOST_COLUMNS]
    elif X.ndim == 1:
        columns = X[:, None]
    else:
        columns = X[:, :_MOST_COLUMNS]
    if hasattr(columns, "toarray"):
        columns = columns.toarray()
    return pd.DataFrame(columns)


def _predictions(job: GivenJob, table: Table, positions: Array) -> dict[str, Array]:
    """The full fit's predictions for some rows, by column name. Empty if predicting fails."""

    def predict() -> dict[str, Array]:
        X = rows.take(job.X, positions)
        target = job.learner.target
        if target.is_binary and job.output_kind == "probabilities":
            positive_class = target.classes[0][1]
            return {f"P({positive_class})": job.base.fit.outputs(X, "probabilities")[0, :, 0]}
        predicted = job.base.fit.predictions(X)[0].reshape(len(positions), -1)
        if table._scaling and not target.classes:
            predicted = predicted * table._scaling.y_spread + table._scaling.y_centre
        names = [f"predicted {name}" for name in table._targets]
        return dict(zip(names, predicted.T, strict=True))

    predictions = job.base.attempt(predict)
    return {} if isinstance(predictions, Failure) else predictions


def _cell_text(value: object) -> str:
    if pd.isna(value) is True:  # a cell that holds a list gives an array here
        return ""
    if not isinstance(value, float):
        return str(value)[:_MOST_CHARACTERS]
    if 1e5 <= abs(value) < 1e15:  # five significant digits would need an exponent
        return f"{value:.0f}"
    return f"{value:.5g}"
