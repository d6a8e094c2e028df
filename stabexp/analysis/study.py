"""Builds the result of `measure` from the records of a study."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stabexp.adapters import intake, seeding, settings
from stabexp.analysis import (
    approximation_remarks,
    comparison,
    estimates,
    forecasts,
    rates,
    slack,
    study_remarks,
)
from stabexp.analysis.checks import Checker, unmeasurable
from stabexp.analysis.draws import Draws
from stabexp.analysis.measurands import Measurand, OfPair
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Study
from stabexp.analysis.tables import STUDY_TABLES, Row, RowsByTable, build_table
from stabexp.analysis.verdicts import settle
from stabexp.data.perturbations import Replace
from stabexp.engine.plan import Cell, Plan
from stabexp.engine.statistics import Statistic
from stabexp.engine.study import CellRecords
from stabexp.engine.trials import BASE_FIT, Trial
from stabexp.errors import Unsupported
from stabexp.execution import fingerprint
from stabexp.theory.claims import Assertion, Context

# A new seed that moves the fit by less than this share of the largest distance is taken for a
# solver's jitter.
_JITTER = 1e-3


@dataclass(frozen=True)
class Questions:
    """The quantities to estimate, and the user's claims to judge beside the theory's."""

    quantities: Mapping[str, Measurand]
    claims: Sequence[Assertion]
    statistics: Mapping[str, Statistic] = field(default_factory=dict)

    def measured_in(self, cell: Cell) -> list[Measurand]:
        quantities = self.quantities.values()
        return [quantity for quantity in quantities if not unmeasurable(quantity, cell)]


def analyse(
    plan: Plan,
    records: list[CellRecords],
    questions: Questions,
    info: dict[str, Any],
    remarks: Remarks,
) -> Study:
    """Make every table of a study, and complete its `info` with the learners and the remarks."""
    delta = info["settings"]["delta"]
    a = info["settings"]["a"]
    tables: RowsByTable = defaultdict(list)
    learners = {}
    draws_by_learner = {}
    for name, ladder in plan.ladders.items():
        learner_records = [of_cell for of_cell in records if of_cell.cell.name == name]
        draws_by_size = [
            Draws(of_cell, delta, a) for of_cell in learner_records if _has_trials(of_cell)
        ]
        draws_by_learner[name] = draws_by_size
        cell = learner_records[0].cell

        remarks.prefix = _prefix(name, plan)
        remarks.on_norm(ladder, bool(cell.learner.target.classes))
        study_remarks.on_loss(cell.scoring, remarks)
        if info["settings"].get("snapshots") and cell.learner.cannot_snapshot:
            remarks.note(cell.learner.cannot_snapshot.reason)

        learner_tables = _learner_tables(learner_records, draws_by_size, questions, remarks)
        _add_rows(tables, learner_tables, {"learner": name, "norm": cell.norm.name})
        learners[name] = _describe_learner(learner_records, draws_by_size, info["data"]["name"])

    settle(tables["checks"])
    study = Study(info=info, **{name: build_table(name, tables[name]) for name in STUDY_TABLES})
    misses = estimates.forecast_misses(study)
    for name, draws_by_size in draws_by_learner.items():
        remarks.prefix = _prefix(name, plan)
        approximation_remarks.on_forecasts(misses, draws_by_size, remarks)
    remarks.prefix = ""
    study_remarks.on_study(tables, learners, delta, remarks)
    info = info | {
        "norm": ", ".join(dict.fromkeys(learner["norm"] for learner in learners.values())),
        "learners": learners,
        "notes": remarks.notes,
        "cautions": remarks.cautions,
    }
    return replace(study, info=info)


def _prefix(name: str, plan: Plan) -> str:
    """What opens a remark about this learner."""
    return f"{name}: " if len(plan.ladders) > 1 else ""


def _has_trials(records: CellRecords) -> bool:
    return any(isinstance(trial, Trial) for trial in records.trials)


def _add_rows(tables: RowsByTable, new_tables: RowsByTable, shared_columns: Row) -> None:
    for table, rows in new_tables.items():
        tables[table] += [row | shared_columns for row in rows]


def _describe_learner(
    learner_records: list[CellRecords], draws_by_size: list[Draws], data_name: str
) -> dict[str, Any]:
    """The learner's entry in `info["learners"]`."""
    cell = learner_records[0].cell
    is_classifier = bool(cell.learner.target.classes)
    held_out = cell.source.held_out
    # The page gives its figures at the largest size.
    largest = max(draws_by_size, key=lambda draws: draws.cell.n)
    description: dict[str, Any] = {
        "estimator": settings.describe(cell.learner.estimator),
        "norm": cell.norm.name,
        "norm_description": cell.norm.describe(is_classifier),
        "loss": cell.scoring.name,
        "randomised": any(_is_randomised(draws) for draws in draws_by_size),
        "data": data_name,
        "type": intake.name_of(cell.learner.estimator),
        "path": [cell.name],
        "target_unit": largest.cell.source.target_unit,
        # These two tell rounding noise from a small value.
        "fit_size": min(float(np.nan_to_num(draws.fit_norm).max()) for draws in draws_by_size),
        "output_size": min(map(_output_size, draws_by_size)),
        "on_table": any(
            records.cell.source.sampled_table is not None for records in learner_records
        ),
        "held_out_rows": len(held_out[1]) if held_out else None,
        "outputs": cell.outputs if is_classifier else "predictions",
        **cell.perturbation._record,
    }
    units = {str(draws.cell.n): draws.cell.source.target_unit for draws in draws_by_size}
    if len(set(units.values())) > 1:
        description["target_units"] = units
    # Two functions of the user's may share a name, so their fingerprints are kept too.
    if cell.norm.kind == "function" and cell.norm.function:
        description["norm_code"] = fingerprint.label(cell.norm.function)
    if cell.scoring.function:
        description["loss_code"] = fingerprint.label(cell.scoring.function)
    return description


def _output_size(draws: Draws) -> float:
    """The largest output of the first fit whose outputs were recorded, or 0."""
    for trial in draws.trials:
        if trial.watched:
            return float(np.nan_to_num(np.abs(trial.watched.outputs)).max(initial=0))
    return 0.0


def _is_randomised(draws: Draws) -> bool:
    """Whether each trial's new seed adds spread. A solver's jitter does not count."""
    cell = draws.cell
    alpha_is_by_position = cell.stated is not None and cell.stated._has_alpha_per_position
    if alpha_is_by_position and seeding.has_seed(cell.learner.estimator, fixed=False):
        return True
    audit = draws.records.audit
    jitter = _JITTER * np.nan_to_num(draws.distance).max()
    return any(distance > jitter for distance in audit.reseeded + audit.repeated)


def _learner_tables(
    learner_records: list[CellRecords],
    draws_by_size: list[Draws],
    questions: Questions,
    remarks: Remarks,
) -> RowsByTable:
    """The rows of one learner. `draws_by_size` lacks the sizes at which no trial worked."""
    tables: RowsByTable = defaultdict(list)
    randomised = any(_is_randomised(draws) for draws in draws_by_size)
    for draws in draws_by_size:
        checker = Checker(draws, questions.quantities, randomised)
        study_remarks.on_constants(draws.cell, checker.constants, remarks)
        _add_rows(tables, _cell_tables(checker, questions, randomised), {"n": draws.cell.n})
    forecaster = forecasts.Forecaster(draws_by_size[0].delta, draws_by_size[0].a)
    for draws in draws_by_size:
        _add_rows(tables, _forecast_tables(forecaster(draws.cell), draws), {"n": draws.cell.n})
    for records in learner_records:
        _add_rows(tables, {"failures": _failure_rows(records)}, {"n": records.cell.n})
    failed_fits = [row for row in tables["failures"] if row["phase"] != "quantity"]
    cells = [records.cell for records in learner_records]
    tables["rates"] = [
        rates.rate_row(quantity, tables["summary"], cells, failed_fits)
        for quantity in questions.quantities.values()
    ]

    remarks.on_failures([(f"at n={row['n']}", row["message"]) for row in failed_fits])
    study_remarks.on_learner(draws_by_size, randomised, remarks)
    quantities = questions.measured_in(cells[0])
    approximation_remarks.on_heavy_tails(draws_by_size, quantities, remarks)
    return tables


def _cell_tables(checker: Checker, questions: Questions, randomised: bool) -> RowsByTable:
    """The rows of one learner at one size."""
    draws = checker.draws
    cell = draws.cell
    quantities = questions.measured_in(cell)
    tables: RowsByTable = {
        "parameters": _parameter_rows(cell, checker.constants),
        "pairs": [_pair_columns(draws, quantities)],
        "samples": [_sample_columns(draws)],
        "summary": _summary_rows(draws, quantities),
        "parts": _part_columns(draws),
        "trajectories": _trajectory_columns(draws),
        "comparison": [comparison.comparison_row(draws)],
        "checks": checker.rows(questions.claims),
    }
    tables["slack"] = slack.lemma_1_factors(draws, tables["checks"])
    tables["bound_terms"] = slack.gap_bound_terms(
        draws, tables["checks"], Context(checker.constants), questions.quantities
    )
    efron_stein_applies = cell.perturbation == Replace() and cell.norm.q == 2 and not randomised
    ratio = draws.efron_stein() if efron_stein_applies else None
    if ratio is not None:
        tables["efron_stein"] = [ratio.columns("ratio")]
    witness = draws.records.witness
    if witness is not None:
        tables["witnesses"] = [
            {"distance": witness.compared.distance, "distance_error": witness.compared.error}
        ]
    return tables


def _forecast_tables(forecast: forecasts.Forecast | Unsupported, draws: Draws) -> RowsByTable:
    tables: RowsByTable = {"forecast": forecasts.rows_of(forecast)}
    if isinstance(forecast, Unsupported) or draws.cell.norm.q != 2:
        return tables
    places = [trial.place for trial in draws.trials]
    # Shape (trials, 4, d): the fit, the pilot's mean, and the two directions of the figure.
    coordinates = np.array([place.coordinates for place in places if place.coordinates is not None])
    if len(coordinates) and forecast.has_ellipsoid:
        fits = coordinates[:, 0]
        centre = coordinates[0, 1]
        directions = coordinates[0, 2:]
        tables["ellipsoids"] = [forecast.ellipsoid(fits, centre, directions)]
    return tables


def _parameter_rows(cell: Cell, constants: dict[str, Any]) -> list[Row]:
    parameters = constants | {"loss": cell.scoring.name}
    stated = cell.stated
    if stated and stated.alpha is not None and not stated._has_alpha_per_position:
        parameters["alpha"] = stated.alpha
    del parameters["n"]  # it is a column of the table
    rows = []
    for name, value in parameters.items():
        column = "text" if isinstance(value, str) else "value"
        rows.append({"name": name, column: value})
    return rows


def _pair_columns(draws: Draws, quantities: list[Measurand]) -> Row:
    """The columns of `pairs`, for the pairs whose fits worked."""
    worked = ~np.isnan(draws.distance)
    trial_index, pair_index = np.nonzero(worked)
    columns = {
        quantity.name: quantity.values(draws)[worked]
        for quantity in quantities
        if isinstance(quantity, OfPair)
    }
    return columns | {
        "trial": draws.trial_numbers[trial_index],
        "pair": pair_index,
        "row": draws.stacked(lambda trial: trial.rows)[worked],
        "distance_error": draws.certified_error[worked],
        "n_iter": draws.stacked(lambda trial: trial.compared.n_iter)[worked],
    }


def _part_columns(draws: Draws) -> list[Row]:
    """The columns of `parts`, once for each named part of the norm."""
    worked = ~np.isnan(draws.distance)
    trial_index, pair_index = np.nonzero(worked)
    parts = []
    for name in draws.trials[0].compared.parts:
        distances = np.array([trial.compared.parts[name] for trial in draws.trials])
        parts.append(
            {
                "trial": draws.trial_numbers[trial_index],
                "pair": pair_index,
                "part": name,
                "distance": distances[worked],
            }
        )
    return parts


def _trajectory_columns(draws: Draws) -> list[Row]:
    return [
        {"trial": number} | trial.trajectory.columns()
        for number, trial in zip(draws.trial_numbers, draws.trials, strict=True)
        if trial.trajectory
    ]


def _sample_columns(draws: Draws) -> Row:
    view = draws.stacked(lambda trial: trial.place.view)
    return {
        "trial": draws.trial_numbers,
        "risk": draws.risk[:, 0],
        "empirical_risk": draws.empirical_risk[:, 0],
        "held_out_risk": draws.held_out_risk[:, 0],
        "risk_error": draws.risk_error[:, 0],
        "deviation": draws.deviations[:, 0],
        "deviation_error": draws.centre_error,
        "estimation_error": draws.estimation_error[:, 0],
        "view_x": view[:, 0],
        "view_y": view[:, 1],
        "n_iter": [trial.place.n_iter for trial in draws.trials],
        **{name: values[:, 0] for name, values in draws.statistics().items()},
    }


def _summary_rows(draws: Draws, quantities: list[Measurand]) -> list[Row]:
    """One row for each quantity that has a value in some trial."""
    rows = []
    for quantity in quantities:
        values = quantity.values(draws)
        has_value = ~np.isnan(values).all(axis=1)
        if not has_value.any():
            continue
        mean, quantile = quantity.estimates(draws)
        row = {
            "quantity": quantity.name,
            "median": np.nanmedian(values),
            "max": np.nanmax(values),
            "trials": int(has_value.sum()),
            "failed_trials": draws.failed_trials,
        }
        rows.append(row | mean.columns("mean") | quantile.columns("quantile"))
    return rows


def _failure_rows(records: CellRecords) -> list[Row]:
    """The failed fits, and the quantities and statistics that gave no number."""
    rows = []

    def add(phase: str, trial: int, pair: int, message: str) -> None:
        rows.append({"phase": phase, "trial": trial, "pair": pair, "message": message})

    for number, trial in enumerate(records.trials):
        for pair, message in trial.failures.items():
            add("trial", number, pair, message)
    for group in records.pilot:
        for number, message in group.failures.items():
            add("pilot", number, BASE_FIT, message)
    for number, trial in enumerate(records.trials):
        if isinstance(trial, Trial):
            for fault in trial.faults:
                add("quantity", number, fault.pair, f"{fault.quantity}: {fault.message}")
    return rows
