"""From the records of a study to its tables and remarks."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from stabexp.analysis import intervals
from stabexp.analysis.checks import Checker
from stabexp.analysis.draws import Draws
from stabexp.analysis.remarks import Remarks
from stabexp.analysis.results import Study
from stabexp.analysis.tables import STUDY_TABLES, study_table
from stabexp.analysis.verdicts import settle
from stabexp.engine.plan import Plan
from stabexp.engine.study import CellRecords
from stabexp.learners import settings
from stabexp.learners.known import summed_penalty
from stabexp.theory.claims import QUANTITIES, Claim

Parts = dict[str, list[dict[str, Any]]]


def analyse(
    plan: Plan,
    records: list[CellRecords],
    claims: Sequence[Claim],
    info: dict[str, Any],
    remarks: Remarks,
) -> Study:
    delta, a = info["settings"]["delta"], info["settings"]["a"]
    parts: Parts = defaultdict(list)
    learners = {}
    for name, ladder in plan.ladders.items():
        own = [Draws(r, delta, a) for r in records if r.cell.name == name]
        cell = own[0].cell
        remarks.subject = f"{name}: " if len(plan.ladders) > 1 else ""
        remarks.note(ladder.note(bool(cell.learner.task.classes)))
        remarks.note(f"Risks, gaps and changes of loss are in the {cell.scoring.name} loss.")
        found = _of_learner(own, claims, remarks)
        for table, rows in found.items():
            parts[table] += [row | {"learner": name, "norm": cell.norm.name} for row in rows]
        learners[name] = {
            "estimator": settings.describe(cell.learner.estimator),
            "norm": cell.norm.name,
            "norm_description": cell.norm.describe(bool(cell.learner.task.classes)),
            "loss": cell.scoring.name,
            "randomised": any(_is_randomised(draws) for draws in own if len(draws.numbers)),
            "data": info["data"]["name"],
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
    jitter = 1e-3 * np.nan_to_num(draws["distance"]).max()
    return any(distance > jitter for distance in audit["reseeded"] + audit["repeated"])


def _of_learner(own: list[Draws], claims: Sequence[Claim], remarks: Remarks) -> Parts:
    parts: Parts = defaultdict(list)
    usable = [draws for draws in own if len(draws.numbers)]
    randomised = any(map(_is_randomised, usable))
    for draws in own:
        found = _of_cell(draws, claims, randomised) if len(draws.numbers) else {}
        for table, rows in (found | {"failures": _failures(draws.records)}).items():
            parts[table] += [row | {"n": draws.cell.n} for row in rows]
    parts["rates"] = _rates(parts["summary"], [draws.cell.n for draws in own])
    remarks.on_failures([(f"at n={f['n']}", f["message"]) for f in parts["failures"]])
    _on_learner(usable, randomised, remarks)
    return parts


def _of_cell(draws: Draws, claims: Sequence[Claim], randomised: bool) -> Parts:
    checker = Checker(draws, randomised)
    known = checker.constants | {"loss": draws.cell.scoring.name}
    if (stated := draws.cell.stated) and stated.alpha is not None and not stated._by_position:
        known["alpha"] = stated.alpha
    trial, pair = seen = np.nonzero(~np.isnan(draws["distance"]))
    pairs = {
        name: draws[name][seen]
        for name in ("row", "distance", "loss_change", "paired_gap", "n_iter")
    }
    pairs |= {"trial": draws.numbers[trial], "pair": pair, "distance_error": draws["error"][seen]}
    samples = {name: draws[name] for name in ("risk", "empirical_risk", "risk_error")} | {
        "trial": draws.numbers,
        "deviation": draws["deviations"][:, 0],
        "deviation_error": draws.centre_error,
        "view_x": draws["view"][:, 0],
        "view_y": draws["view"][:, 1],
        "n_iter": draws["base_n_iter"],
    }
    parts: Parts = {
        "parameters": [
            {"name": name, "text" if isinstance(value, str) else "value": value}
            for name, value in known.items()
            if name != "n"
        ],
        "pairs": [pairs],
        "samples": [samples],
        "summary": draws.summary(),
        "checks": checker.rows(claims),
    }
    if not randomised and draws.cell.norm.q == 2 and (ratio := draws.efron_stein()):
        parts["efron_stein"] = [dict(zip(("ratio", "ratio_low", "ratio_high"), ratio, strict=True))]
    if witness := draws.records.witness:
        parts["witnesses"] = [{"distance": witness["distance"], "distance_error": witness["error"]}]
    return parts


def _failures(records: CellRecords) -> list[dict[str, Any]]:
    """A pair of −1 means that the fit on S itself failed."""
    found = [
        {"phase": "trial", "trial": trial, "pair": -1 if pair is None else pair, "message": message}
        for trial, record in enumerate(records.trials)
        for pair, message in record["failures"]
    ]
    return found + [
        {"phase": "pilot", "trial": index, "pair": -1, "message": message}
        for group in records.pilot
        for index, message in group["failures"]
    ]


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
            rate["reason"] = "a rate needs two sizes" + " that work" * (len(sizes) > 1)
        elif not (columns[2] > 0).all():
            rate["reason"] = "not every mean is clearly positive"
        else:
            slope = intervals.slope_interval(*columns)
            rate |= dict(zip(("slope", "slope_low", "slope_high"), slope, strict=True))
        rates.append(rate)
    return rates


def _on_learner(usable: list[Draws], randomised: bool, remarks: Remarks) -> None:
    def joined(name: str) -> Any:
        return np.concatenate([draws[name] for draws in usable])

    cells, records = [draws.cell for draws in usable], [draws.records for draws in usable]
    estimator = cells[0].learner.estimator
    remarks.on_warnings(r["warnings"] for cell in records for r in cell.pilot + cell.trials)
    remarks.on_distances(joined("distance"), joined("error"))
    remarks.on_constant(int(joined("constant").sum()), len(joined("constant")))
    remarks.on_repeats([distance for r in records for distance in r.audit["repeated"]])
    checked = [
        (draws.records.trials[trial]["distance"][pair], tight, np.nanmax(draws["distance"]))
        for draws in usable
        for trial, pair, tight in draws.records.audit["tightened"]
    ]
    remarks.on_tolerance(estimator, checked)
    remarks.on_iterations(estimator, joined("base_n_iter")[:, None], joined("n_iter"))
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
