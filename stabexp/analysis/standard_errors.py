"""The standard errors of the table `terms`, and the remarks on them."""

import numpy as np

from stabexp._types import Array
from stabexp.adapters.sandwich import sandwich_errors
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.terms import Terms
from stabexp.data.table import Table
from stabexp.engine.given_job import GivenJob
from stabexp.errors import Unsupported


def standard_errors_of(job: GivenJob, table: Table, terms: Terms, remarks: Remarks) -> Array:
    """The sandwich standard error of each term, or NaN where there is none."""
    assert job.ranked
    groups = job.ranked.groups

    def to_terms(parameters: Array) -> Array:
        return terms.changes(parameters)[:, 0]

    errors = sandwich_errors(job.learner, job.X, job.y, job.affine.point[0], groups, to_terms)
    if isinstance(errors, Unsupported):
        remarks.note(f"The terms have no standard errors: {errors.reason}.")
        return np.full(len(terms.names), np.nan)
    clustered = ", clustered by group" if groups else ""
    remarks.note(
        f"Standard errors are sandwich ones (HC0){clustered}, with "
        "no correction for small samples. They leave out any bias from a penalty."
    )

    is_undetermined = terms.involved_in(errors.undetermined)
    if is_undetermined.any():
        remarks.caution(
            f"The data do not determine a finite value for {terms.listed(is_undetermined)}. Such "
            "an estimate is the learner’s own choice, and has no standard error."
        )
    is_resting = (errors.rests_on >= 0) & ~is_undetermined
    if is_resting.any():
        unit, unit_names = ("group", groups.names) if groups else ("row", table.row_names)
        first = np.argmax(is_resting)
        remarks.caution(
            f"There is no standard error for {terms.listed(is_resting)}. Such a term rests on "
            f"single {unit}s, as {terms.names[first]!r} does on {unit} "
            f"{unit_names[errors.rests_on[first]]}, and their residuals cannot show their noise."
        )
    return np.where(is_undetermined | is_resting, np.nan, errors.values)
