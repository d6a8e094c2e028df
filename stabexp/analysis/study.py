"""From the records of a study to its tables and remarks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stabexp.adapters import intake, settings
from stabexp.analysis import comparison, forecasts, intervals, slack, study_remarks
from stabexp.analysis.checks import Checker, unmeasured
from stabexp.analysis.draws import Draws
from stabexp.analysis.measurands import Measurand, OfPair
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Study
from stabexp.analysis.tables import STUDY_TABLES, Rows, study_table
from stabexp.analysis.verdicts import settle
from stabexp.data.perturbations import Replace
from stabexp.engine.plan import Cell, Plan
from stabexp.engine.study import CellRecords
from stabexp.engine.trials import OWN_FIT, Trial
from stabexp.errors import Unsupported
from stabexp.execution.fingerprint import digest
from stabexp.theory.claims import Assertion, Context


@dataclass(frozen=True)
class Questions:
    """What to estimate, and what to judge beside the theory."""

    quantities: Mapping[str, Measurand]
    claims: Sequence[Assertion]

    def measured_in(self, cell: Cell) -> list[Measurand]:
        return [quantity for quantity in self.quantities.values() if not unmeasured(quantity, cell)]


def analyse(
    plan: Plan,
    records: list[CellRecords],
    questions: Questions,
    info: dict[str, Any],
    remarks: Remarks,
) -> Study:
    delta, a = info["settings"]["delta"], info["settings"]["a"]
    tables: Rows = defaultdict(list)
    learners = {}
    for name, ladder in plan.ladders.items():
        own = [r for r in records if r.cell.name == name]
        usable = [Draws(r, delta, a) for r in own if any(isinstance(t, Trial) for t in r.trials)]
        cell, is_classifier = own[0].cell, bool(own[0].cell.learner.target.classes)
        remarks.subject = f"{name}: " if len(plan.ladders) > 1 else ""
        remarks.on_norm(ladder, is_classifier)
        remarks.note(f"Risks, gaps and changes of loss are in the {cell.scoring.name} loss.")
        if info["settings"].get("snapshots") and cell.learner.cannot_follow:
            remarks.note(cell.learner.cannot_follow.reason)
        for table, rows in _of_learner(own, usable, questions, remarks).items():
            tables[table] += [row | {"learner": name, "norm": cell.norm.name} for row in rows]
        learners[name] = {
            "estimator": settings.describe(cell.learner.estimator),
            "norm": cell.norm.name,
            "norm_description": cell.norm.describe(is_classifier),
            "loss": cell.scoring.name,
            "randomised": any(map(_is_randomised, usable)),
            "data": info["data"]["name"],
            "type": intake.name_of(cell.learner.estimator),
            "path": [name],
            # The page gives its figures at the largest size.
            "target_unit": max((d.cell for d in usable), key=lambda c: c.n).source.target_unit,
            "on_table": any(r.cell.source.finite is not None for r in own),
            "held_out_rows": cell.source.held_out and len(cell.source.held_out[1]),
            "outputs": cell.outputs if is_classifier else "predictions",
            **cell.perturbation._record,
        }
        own_code = {
            "norm_code": cell.norm.kind == "function" and cell.norm.function,
            "loss_code": cell.scoring.function,
        }
        learners[name] |= {key: digest(code) for key, code in own_code.items() if code}
    settle(tables["checks"])
    remarks.subject = ""
    study_remarks.on_study(tables, learners, delta, remarks)
    info = info | {
        "norm": ", ".join(dict.fromkeys(entry["norm"] for entry in learners.values())),
        "learners": learners,
        "notes": remarks.notes,
        "cautions": remarks.cautions,
    }
    return Study(info=info, **{name: study_table(name, tables[name]) for name in STUDY_TABLES})


def _is_randomised(draws: Draws) -> bool:
    """Whether a new seed each trial adds spread. A solver's jitter does not count."""
    cell, audit = draws.cell, draws.records.audit
    by_position = cell.stated is not None and cell.stated._by_position
    if by_position and settings.has_seed(cell.learner.estimator, fixed=False):
        return True
    jitter = 1e-3 * np.nan_to_num(draws.distance).max()
    return any(distance > jitter for distance in audit.reseeded + audit.repeated)


def _of_learner(
    own: list[CellRecords], usable: list[Draws], questions: Questions, remarks: Remarks
) -> Rows:
    tables: Rows = defaultdict(list)
    randomised = any(map(_is_randomised, usable))
    for draws in usable:
        for table, rows in _of_cell(draws, questions, randomised).items():
            tables[table] += [row | {"n": draws.cell.n} for row in rows]
    forecaster = forecasts.Forecaster(usable[0].delta, usable[0].a)
    for draws in usable:
        for table, rows in _of_forecast(forecaster(draws.cell), draws).items():
            tables[table] += [row | {"n": draws.cell.n} for row in rows]
    tables["failures"] = [row for records in own for row in _failures(records)]
    tables["rates"] = _rates(tables["summary"], questions, [records.cell for records in own])
    fits = [failure for failure in tables["failures"] if failure["phase"] != "quantity"]
    remarks.on_failures([(f"at n={failure['n']}", failure["message"]) for failure in fits])
    study_remarks.on_learner(usable, randomised, remarks)
    return tables


def _of_cell(draws: Draws, questions: Questions, randomised: bool) -> Rows:
    checker, measured = (
        Checker(draws, questions.quantities, randomised),
        questions.measured_in(draws.cell),
    )
    known = checker.constants | {"loss": draws.cell.scoring.name}
    if (stated := draws.cell.stated) and stated.alpha is not None and not stated._by_position:
        known["alpha"] = stated.alpha
    tables: Rows = {
        "parameters": [
            {"name": name, "text" if isinstance(value, str) else "value": value}
            for name, value in known.items()
            if name != "n"
        ],
        "pairs": [_pairs(draws, measured)],
        "samples": [_samples(draws)],
        "summary": _summary(draws, measured),
        "parts": _parts(draws),
        "trajectories": [
            {"trial": number} | trial.trajectory.columns()
            for number, trial in zip(draws.numbers, draws.trials, strict=True)
            if trial.trajectory
        ],
        "comparison": [comparison.line(draws)],
        "checks": checker.rows(questions.claims),
    }
    tables["slack"] = slack.factors(draws, tables["checks"])
    tables["bound_terms"] = slack.terms(
        draws,
        tables["checks"],
        Context(checker.constants),
        lambda q: questions.quantities[q].values(draws),
    )
    is_plain = draws.cell.perturbation == Replace() and draws.cell.norm.q == 2
    if is_plain and not randomised and (ratio := draws.efron_stein()):
        tables["efron_stein"] = [ratio.columns("ratio")]
    if witness := draws.records.witness:
        tables["witnesses"] = [
            {"distance": witness.compared.distance, "distance_error": witness.compared.error}
        ]
    return tables


def _of_forecast(found: forecasts.Forecast | Unsupported, draws: Draws) -> Rows:
    tables: Rows = {"forecast": forecasts.rows_of(found)}
    places = [trial.place.coordinates for trial in draws.trials]
    known = np.array([place for place in places if place is not None])
    is_drawn = len(known) and draws.cell.norm.q == 2
    if is_drawn and not isinstance(found, Unsupported) and found.has_ellipsoid:
        tables["ellipsoids"] = [found.ellipsoid(known[:, 0], known[0, 1], known[0, 2:])]
    return tables


def _pairs(draws: Draws, measured: list[Measurand]) -> dict[str, Any]:
    trial, pair = seen = np.nonzero(~np.isnan(draws.distance))
    return {q.name: q.values(draws)[seen] for q in measured if isinstance(q, OfPair)} | {
        "trial": draws.numbers[trial],
        "pair": pair,
        "row": draws.stacked(lambda trial: trial.rows)[seen],
        "distance_error": draws.error[seen],
        "n_iter": draws.stacked(lambda trial: trial.compared.n_iter)[seen],
    }


def _parts(draws: Draws) -> list[dict[str, Any]]:
    trial, pair = seen = np.nonzero(~np.isnan(draws.distance))
    return [
        {"trial": draws.numbers[trial], "pair": pair, "part": name}
        | {"distance": np.array([each.compared.parts[name] for each in draws.trials])[seen]}
        for name in draws.trials[0].compared.parts
    ]


def _samples(draws: Draws) -> dict[str, Any]:
    view = draws.stacked(lambda trial: trial.place.view)
    return {
        "trial": draws.numbers,
        "risk": draws.risk[:, 0],
        "empirical_risk": draws.empirical_risk[:, 0],
        "held_out_risk": draws.held_out_risk[:, 0],
        "risk_error": draws.risk_error[:, 0],
        "deviation": draws.deviations[:, 0],
        "deviation_error": draws.centre_error,
        "view_x": view[:, 0],
        "view_y": view[:, 1],
        "n_iter": [trial.place.n_iter for trial in draws.trials],
    }


def _summary(draws: Draws, measured: list[Measurand]) -> list[dict[str, Any]]:
    rows = []
    for quantity in measured:
        values = quantity.values(draws)
        if trials := int((~np.isnan(values).all(axis=1)).sum()):
            mean, quantile = quantity.estimates(draws)
            row = {"quantity": quantity.name, "max": np.nanmax(values), "trials": trials}
            rows.append(row | mean.columns("mean") | quantile.columns("quantile"))
    return rows


def _failures(records: CellRecords) -> list[dict[str, Any]]:
    found = [
        ("trial", t, *each) for t, r in enumerate(records.trials) for each in r.failures.items()
    ]
    found += [("pilot", t, OWN_FIT, why) for r in records.pilot for t, why in r.failures.items()]
    found += [
        ("quantity", t, fault.pair, f"{fault.quantity}: {fault.message}")
        for t, trial in enumerate(records.trials)
        if isinstance(trial, Trial)
        for fault in trial.faults
    ]
    columns = ("n", "phase", "trial", "pair", "message")
    return [dict(zip(columns, (records.cell.n, *each), strict=True)) for each in found]


def _rates(
    summary: list[dict[str, Any]], questions: Questions, cells: list[Cell]
) -> list[dict[str, Any]]:
    rates = []
    for quantity, definition in questions.quantities.items():
        rows = [row for row in summary if row["quantity"] == quantity]
        columns = [
            np.array([row[k] for row in rows]) for k in ("n", "mean", "mean_low", "mean_high")
        ]
        rate: dict[str, Any] = {"quantity": quantity}
        if not rows:
            rate["reason"] = (
                unmeasured(definition, cells[0]) or "it cannot be measured in this norm"
            )
        elif len(rows) < 2:
            rate["reason"] = "a rate needs two sizes" + (" that work" if len(cells) > 1 else "")
        elif not (columns[2] > 0).all():
            rate["reason"] = "not every mean is clearly positive"
        else:
            rate |= intervals.slope_interval(*columns).columns("slope")
        rates.append(rate)
    return rates
