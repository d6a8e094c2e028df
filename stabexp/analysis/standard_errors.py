"""The standard errors of the table `terms`, and the remarks on them."""

import numpy as np

from stabexp._types import Array
from stabexp.adapters.exactness import needs_preprocessing
from stabexp.adapters.pipelines import divide
from stabexp.adapters.preprocessed import last_step_of
from stabexp.adapters.recognition import parameters_of
from stabexp.adapters.sandwich import (
    ESTIMATED_CENTRE,
    NEEDS_HESSIAN,
    StandardErrors,
    sandwich_errors,
)
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.terms import Terms
from stabexp.data.groups import Groups
from stabexp.data.table import Table
from stabexp.engine.given_job import GivenJob
from stabexp.errors import Unsupported
from stabexp.norms.space import NormMismatchError


def standard_errors_of(job: GivenJob, table: Table, terms: Terms, remarks: Remarks) -> Array:
    """The sandwich standard error of each term, or NaN where there is none."""
    assert job.ranked
    groups = job.ranked.groups
    errors = _sandwich_errors(job, terms, groups)
    if isinstance(errors, Unsupported):
        remarks.note(f"The terms have no standard errors: {errors.reason}.")
        return np.full(len(terms.names), np.nan)
    clustered = ", clustered by group" if groups else ""
    remarks.note(
        f"Standard errors are sandwich ones (HC0){clustered}, with "
        "no correction for small samples. They leave out any bias from a penalty."
    )
    if job.affine.space.design.coding.fills_missing:
        remarks.note("They count each filled-in value as if it had been observed.")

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


def _sandwich_errors(
    job: GivenJob, terms: Terms, groups: Groups | None
) -> StandardErrors | Unsupported:
    def to_terms(parameters: Array) -> Array:
        return terms.changes(parameters)[:, 0]

    if not needs_preprocessing(job.learner):
        return sandwich_errors(job.learner, job.X, job.y, job.affine.point[0], groups, to_terms)

    # The errors are found for the pipeline's model on its own columns, and carried to the terms.
    fitted = divide(next(job.base.fit.estimators()))
    assert fitted
    preprocessing, model = fitted
    if not preprocessing.only_restates_columns:
        return Unsupported(
            "a step before the model estimates more than a fill value or a scale, which would add "
            "to their error"
        )
    if preprocessing.shifts_columns and not getattr(model, "fit_intercept", False):
        return Unsupported(ESTIMATED_CENTRE)
    last = last_step_of(job.learner, [(job.X, job.y)])
    if isinstance(last, Unsupported):
        return last
    if not hasattr(model, "coef_"):
        return Unsupported(NEEDS_HESSIAN)
    try:
        encoder = job.affine.space.map_of(preprocessing)
    except NormMismatchError as error:  # the model may give no weight to the columns that curve
        return Unsupported(str(error))

    def encoded_to_terms(parameters: Array) -> Array:
        return to_terms(encoder.to_terms(parameters))

    columns, y = last.population[0]
    errors = sandwich_errors(
        last.learner, columns, y, parameters_of(model), groups, encoded_to_terms
    )
    if isinstance(errors, Unsupported):
        return errors
    return errors._replace(undetermined=encoder.directions_in_terms(errors.undetermined))
