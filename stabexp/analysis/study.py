"""From the records of a study to its tables and remarks."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stabexp.adapters import intake, settings
from stabexp.adapters.recognised import summed_penalty
from stabexp.analysis import intervals
from stabexp.analysis.checks import Checker
from stabexp.analysis.draws import Draws
from stabexp.analysis.quantities import QUANTITIES, OfPair
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Study
from stabexp.analysis.tables import STUDY_TABLES, study_table
from stabexp.analysis.verdicts import settle
from stabexp.engine.plan import Plan
from stabexp.engine.study import CellRecords
from stabexp.engine.trials import OWN_FIT, Trial
from stabexp.theory.claims import Assertion

Parts = dict[str, list[dict[str, Any]]]


def analyse(
    plan: Plan,
    records: list[CellRecords],
    claims: Sequence[Assertion],
    info: dict[str, Any],
    remarks: Remarks,
) -> Study:
    delta, a = info["settings"]["delta"], info["settings"]["a"]
    parts: Parts = defaultdict(list)
    learners = {}
    for name, ladder in plan.ladders.items():
        own = [r for r in records if r.cell.name == name]
        usable = [Draws(r, delta, a) for r in own if any(isinstance(t, Trial) for t in r.trials)]
        cell = own[0].cell
        remarks.subject = f"{name}: " if len(plan.ladders) > 1 else ""
        remarks.note(ladder.note(bool(cell.learner.target.classes)))
        remarks.note(f"Risks, gaps and changes of loss are in the {cell.scoring.name} loss.")
        found = _of_learner(own, usable, claims, remarks)
        for table, rows in found.items():
            parts[table] += [row | {"learner": name, "norm": cell.norm.name} for row in rows]
        learners[name] = {
            "estimator": settings.describe(cell.learner.estimator),
            "norm": cell.norm.name,
            "norm_description": cell.norm.describe(bool(cell.learner.target.classes)),
            "loss": cell.scoring.name,
            "randomised": any(map(_is_randomised, usable)),
            "data": info["data"]["name"],
            "type": intake.name_of(cell.learner.estimator),
            "path": [name],
        }
    settle(parts["checks"])
    remarks.subject = ""
    _on_study(parts, learners, delta, remarks)
    info = info | {
        "norm": ", ".join(dict.fromkeys(entry["norm"] for entry in learners.values())),
        "learners": learners,
        "notes": remarks.notes,
        "cautions": remarks.cautions,
    }
    return Study(info=info, **{name: study_table(name, parts[name]) for name in STUDY_TABLES})


def _is_randomised(draws: Draws) -> bool:
    """Whether a new seed each trial adds spread. A solver's jitter does not count."""
    cell, audit = draws.cell, draws.records.audit
    by_position = cell.stated is not None and cell.stated._by_position
    if by_position and settings.has_seed(cell.learner.estimator, fixed=False):
        return True
    jitter = 1e-3 * np.nan_to_num(draws.distance).max()
    return any(distance > jitter for distance in audit.reseeded + audit.repeated)


def _of_learner(
    own: list[CellRecords], usable: list[Draws], claims: Sequence[Assertion], remarks: Remarks
) -> Parts:
    parts: Parts = defaultdict(list)
    randomised = any(map(_is_randomised, usable))
    for draws in usable:
        for table, rows in _of_cell(draws, claims, randomised).items():
            parts[table] += [row | {"n": draws.cell.n} for row in rows]
    parts["failures"] = [row for records in own for row in _failures(records)]
    parts["rates"] = _rates(parts["summary"], [records.cell.n for records in own])
    remarks.on_failures([(f"at n={f['n']}", f["message"]) for f in parts["failures"]])
    _on_learner(usable, randomised, remarks)
    return parts


def _of_cell(draws: Draws, claims: Sequence[Assertion], randomised: bool) -> Parts:
    checker = Checker(draws, randomised)
    known = checker.constants | {"loss": draws.cell.scoring.name}
    if (stated := draws.cell.stated) and stated.alpha is not None and not stated._by_position:
        known["alpha"] = stated.alpha
    parts: Parts = {
        "parameters": [
            {"name": name, "text" if isinstance(value, str) else "value": value}
            for name, value in known.items()
            if name != "n"
        ],
        "pairs": [_pairs(draws)],
        "samples": [_samples(draws)],
        "summary": _summary(draws),
        "checks": checker.rows(claims),
    }
    if not randomised and draws.cell.norm.q == 2 and (ratio := draws.efron_stein()):
        parts["efron_stein"] = [ratio.columns("ratio")]
    if witness := draws.records.witness:
        parts["witnesses"] = [{"distance": witness.distance, "distance_error": witness.error}]
    return parts


def _pairs(draws: Draws) -> dict[str, Any]:
    trial, pair = seen = np.nonzero(~np.isnan(draws.distance))
    return {q.name: q.values(draws)[seen] for q in QUANTITIES.values() if isinstance(q, OfPair)} | {
        "trial": draws.numbers[trial],
        "pair": pair,
        "row": draws.stacked(lambda trial: trial.rows[:, 0])[seen],
        "distance_error": draws.error[seen],
        "n_iter": draws.stacked(lambda trial: trial.compared.n_iter)[seen],
    }


def _samples(draws: Draws) -> dict[str, Any]:
    view = draws.stacked(lambda trial: trial.place.view)
    return {
        "trial": draws.numbers,
        "risk": draws.risk[:, 0],
        "empirical_risk": draws.empirical_risk[:, 0],
        "risk_error": draws.risk_error[:, 0],
        "deviation": draws.deviations[:, 0],
        "deviation_error": draws.centre_error,
        "view_x": view[:, 0],
        "view_y": view[:, 1],
        "n_iter": [trial.place.n_iter for trial in draws.trials],
    }


def _summary(draws: Draws) -> list[dict[str, Any]]:
    rows = []
    for quantity in QUANTITIES.values():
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
    columns = ("n", "phase", "trial", "pair", "message")
    return [dict(zip(columns, (records.cell.n, *each), strict=True)) for each in found]


def _rates(summary: list[dict[str, Any]], sizes: list[int]) -> list[dict[str, Any]]:
    rates = []
    for quantity in QUANTITIES:
        rows = [row for row in summary if row["quantity"] == quantity]
        columns = [
            np.array([row[k] for row in rows]) for k in ("n", "mean", "mean_low", "mean_high")
        ]
        rate: dict[str, Any] = {"quantity": quantity}
        if not rows:
            rate["reason"] = "it cannot be measured in this norm"
        elif len(rows) < 2:
            rate["reason"] = "a rate needs two sizes" + (" that work" if len(sizes) > 1 else "")
        elif not (columns[2] > 0).all():
            rate["reason"] = "not every mean is clearly positive"
        else:
            rate |= intervals.slope_interval(*columns).columns("slope")
        rates.append(rate)
    return rates


def _on_learner(usable: list[Draws], randomised: bool, remarks: Remarks) -> None:
    def joined(field: Callable[[Trial], Any]) -> Any:
        return np.concatenate([draws.stacked(field) for draws in usable])

    cells, records = [draws.cell for draws in usable], [draws.records for draws in usable]
    estimator, constant = cells[0].learner.estimator, joined(lambda t: t.risks.is_constant)
    remarks.on_warnings(r.warnings for cell in records for r in [*cell.pilot, *cell.trials])
    remarks.on_distances(joined(lambda t: t.compared.distance), joined(lambda t: t.compared.error))
    remarks.on_constant(int(constant.sum()), len(constant))
    remarks.on_audits(estimator, [(d.records.audit, d.distance) for d in usable])
    remarks.on_iterations(
        estimator, joined(lambda t: t.place.n_iter), joined(lambda t: t.compared.n_iter)
    )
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
        rule = "C=1/(2*n*lam)" if fixed[0].endswith("C") else "alpha=n*lam"
        remarks.caution(
            f"A fixed {'='.join(fixed)} makes λ fall as 1/n, so distances fall more slowly "
            f"and the bounds stop falling. For a fixed λ, pass a function of n that sets {rule}."
        )
    for reason in dict.fromkeys(
        c.stated.reason for c in cells if c.stated and c.stated.alpha is None
    ):
        remarks.note(f"The paper's bounds do not apply: {reason or 'the learner states no α'}.")


def _on_study(parts: Parts, learners: dict[str, Any], delta: float, remarks: Remarks) -> None:
    if len({entry["norm_description"] for entry in learners.values()}) > 1:
        remarks.caution(
            "The learners are measured in different norms, so their distances cannot be compared. "
            "For the same norm, pass norm='predictions' and learners with the same kind of output."
        )
    if any(math.isnan(row["quantile_high"]) for row in parts["summary"]):
        needed = math.ceil(math.log(0.05) / math.log1p(-delta))
        remarks.note(f"With fewer than {needed} trials, a quantile has no upper confidence limit.")
