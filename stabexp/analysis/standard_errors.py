"""The standard errors of the table `terms`, and the remarks on them."""

from dataclasses import replace

import numpy as np

from stabexp._types import Array
from stabexp.adapters.exactness import needs_preprocessing
from stabexp.adapters.pipelines import divide
from stabexp.adapters.preprocessed import last_step_of
from stabexp.adapters.recognition import parameters_of
from stabexp.adapters.sandwich import ESTIMATED_CENTRE, NEEDS_HESSIAN, Sandwich, sandwich_at
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.terms import Terms
from stabexp.data.groups import Groups
from stabexp.data.table import Table
from stabexp.engine.fitted import FittedSample
from stabexp.engine.given_job import Coefficients, GivenJob
from stabexp.errors import Unsupported
from stabexp.norms.space import NormMismatchError

_FEWEST_CLUSTERS = 30  # for clustered standard errors to be reliable


def cluster_noun(clusters: Groups | None, groups: Groups | None) -> str:
    """What the standard errors take to be independent: each "row", "group" or "cluster"."""
    if clusters is None:
        return "row"
    return "group" if clusters is groups else "cluster"


def on_few_clusters(
    clusters: Groups | None, groups: Groups | None, weights: Array | None, remarks: Remarks
) -> None:
    if clusters is None:
        return
    count = np.count_nonzero(np.bincount(clusters.codes, weights))  # a weight of 0 is no cluster
    if count < _FEWEST_CLUSTERS:
        remarks.caution_once(
            f"With only {count} {cluster_noun(clusters, groups)}s, clustered standard errors and "
            "the bootstrap tend to understate the uncertainty."
        )


def standard_errors_of(job: GivenJob, table: Table, terms: Terms, remarks: Remarks) -> Array:
    """The sandwich standard error of each term, or NaN where there is none."""
    assert job.ranked
    clusters = job.ranked.clusters
    sandwich = sandwich_of(job.base, job.affine, terms)
    if isinstance(sandwich, Unsupported):
        remarks.note(f"The terms have no standard errors: {sandwich.reason}.")
        return np.full(len(terms.names), np.nan)
    errors = sandwich.errors(clusters)
    unit = cluster_noun(clusters, job.ranked.groups)
    clustered = {"row": "", "group": ", clustered by group", "cluster": ", clustered"}[unit]
    remarks.note(
        f"Standard errors are sandwich ones (HC0){clustered}, with "
        "no correction for small samples. They leave out any bias from a penalty."
    )
    if job.affine.space.design.coding.fills_missing:
        remarks.note("They count each filled-in value as if it had been observed.")

    is_undetermined = terms.involved_in(sandwich.undetermined)
    if is_undetermined.any():
        remarks.caution(
            f"The data do not determine a finite value for {terms.listed(is_undetermined)}. Such "
            "an estimate is the learner’s own choice, and has no standard error."
        )
    is_resting = (errors.rests_on >= 0) & ~is_undetermined
    if is_resting.any():
        unit_names = clusters.names if clusters else table.row_names
        first = np.argmax(is_resting)
        remarks.caution(
            f"There is no standard error for {terms.listed(is_resting)}. Such a term rests on "
            f"single {unit}s, as {terms.names[first]!r} does on {unit} "
            f"{unit_names[errors.rests_on[first]]}, and their residuals cannot show their noise."
        )
    return np.where(is_undetermined | is_resting, np.nan, errors.values)


def sandwich_of(sample: FittedSample, affine: Coefficients, terms: Terms) -> Sandwich | Unsupported:
    """What the standard errors of a fit's terms follow from. `affine` holds its coefficients."""

    def to_terms(parameters: Array) -> Array:
        return terms.changes(parameters)[:, 0]

    if not needs_preprocessing(sample.learner):
        return sandwich_at(sample.learner, sample.X, sample.y, affine.point[0], to_terms)

    # The errors are found for the pipeline's model on its own columns, and carried to the terms.
    fitted = divide(next(sample.fit.estimators()))
    assert fitted
    preprocessing, model = fitted
    if not preprocessing.only_restates_columns:
        return Unsupported(
            "a step before the model estimates more than a fill value or a scale, which would add "
            "to their error"
        )
    if preprocessing.shifts_columns and not getattr(model, "fit_intercept", False):
        return Unsupported(ESTIMATED_CENTRE)
    last = last_step_of(sample.learner, [(sample.X, sample.y)])
    if isinstance(last, Unsupported):
        return last
    if not hasattr(model, "coef_"):
        return Unsupported(NEEDS_HESSIAN)
    try:
        encoder = affine.space.map_of(preprocessing)
    except NormMismatchError as error:  # the model may give no weight to the columns that curve
        return Unsupported(str(error))

    def encoded_to_terms(parameters: Array) -> Array:
        return to_terms(encoder.to_terms(parameters))

    columns, y = last.population[0]
    sandwich = sandwich_at(last.learner, columns, y, parameters_of(model), encoded_to_terms)
    if isinstance(sandwich, Unsupported):
        return sandwich
    return replace(sandwich, undetermined=encoder.directions_in_terms(sandwich.undetermined))
